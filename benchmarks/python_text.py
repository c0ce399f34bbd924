"""A pipeline that holds the GIL: JSON Lines, a filter and a tokenizer in Python, and pack."""

import functools
import json
import re
import sysconfig
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workload import cached_file, require

LENGTH, BATCH_SIZE = 1024, 16
SHARDS, DOCUMENT_CHARACTERS, VOCABULARY_SIZE = 8, 4000, 2000
WORDS = re.compile(r"\w+|[^\w\s]")


def write_corpus(folder: Path) -> None:
    """The standard library's source, cut into documents, and a vocabulary of its words."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(path.read_text("utf-8") for path in modules)
    starts = range(0, len(text), DOCUMENT_CHARACTERS)
    folder.mkdir(exist_ok=True)
    for shard in range(SHARDS):
        records = ({"text": text[at : at + DOCUMENT_CHARACTERS]} for at in starts[shard::SHARDS])
        (folder / f"{shard}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))
    common = Counter(WORDS.findall(text.lower())).most_common(VOCABULARY_SIZE)
    pieces = sorted({*(word for word, _ in common), *text.lower()})
    (folder / "vocabulary.json").write_text(json.dumps(pieces))


def files() -> list[str]:
    return sorted(map(str, cached_file("python-text", write_corpus).glob("*.jsonl")))


@functools.cache
def vocabulary() -> dict[str, int]:
    pieces = json.loads((cached_file("python-text", write_corpus) / "vocabulary.json").read_text())
    return {piece: number for number, piece in enumerate(pieces, 1)}


def is_prose_enough(record: dict[str, str]) -> bool:
    words = record["text"].split()
    return sum(word.isalpha() for word in words) > len(words) / 4


def tokenize(record: dict[str, str]) -> Any:
    """Each word is cut into the longest known pieces, as WordPiece does."""
    known, ids = vocabulary(), []
    for word in WORDS.findall(record["text"].lower()):
        while word:
            stop = len(word)
            while word[:stop] not in known:
                stop -= 1
            ids.append(known[word[:stop]])
            word = word[stop:]
    return np.array(ids, np.int32)


def batches() -> Any:
    import headrace as hr

    records = hr.JsonLinesDataset(files()).repeat().filter(is_prose_enough)
    return records.map(tokenize).pack(LENGTH).batch(BATCH_SIZE)


def rows_by_hand() -> Iterator[Any]:
    """The same rows of tokens, without a library."""
    left = np.empty(0, np.int32)
    while True:
        for path in files():
            with open(path) as file:
                for record in filter(is_prose_enough, map(json.loads, file)):
                    left = np.concatenate([left, tokenize(record)])
                    while len(left) >= LENGTH:
                        yield left[:LENGTH]
                        left = left[LENGTH:]


def checked(tokens: Any, rows: int = BATCH_SIZE) -> Any:
    require(tuple(tokens.shape) == (rows, LENGTH) and tokens.min() > 0, "wrong tokens")
    return tokens
