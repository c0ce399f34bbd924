"""Packing, batching by tokens, and the formats of corpora."""

from pathlib import Path

from support.corpora import array_record_file, tar_file
from support.sample_calls import rows, sample


def write_files():
    Path("given/a.jsonl").write_text('{"x": 1}\n{"x": 2}\n')
    Path("given/a.tar").write_bytes(tar_file([("0.txt", b"a")]))
    Path("given/a.tokens").write_bytes(bytes(range(16)))
    Path("given/a.array_record").write_bytes(array_record_file([b"a"]))


def samples():
    return {
        "Dataset.pack": sample(length=3, on=rows),
        "Dataset.batch_by_tokens": sample(max_tokens=4, on=rows),
        "JsonLinesDataset": sample(filenames="given/a.jsonl"),
        "WebDataset": sample(filenames="given/a.tar"),
        "TokenDataset": sample(filenames="given/a.tokens", length=2, dtype="uint16"),
        "ArrayRecordDataset": sample(filenames="given/a.array_record"),
    }
