"""Three sources of real text from Python's standard library, as compressed JSON Lines."""

import ast
import json
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa

CREDIT = "Text: the Python standard library, under the Python Software Foundation License."
SHARDS = 4


def paragraphs(text: str) -> Iterator[str]:
    return (part for part in text.split("\n\n") if len(part) < 500)


def write_corpus(folder: Path) -> None:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-d]*.py"))
    code = [path.read_text("utf-8") for path in modules]
    documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
    nodes = (node for text in code for node in ast.walk(ast.parse(text)))
    docstrings = [ast.get_docstring(node) or "" for node in nodes if isinstance(node, documented)]
    sources = {"code": code, "docstrings": docstrings, "manual": list(topics.values())}
    for name, texts in sources.items():
        lines = [json.dumps({"text": part}) + "\n" for text in texts for part in paragraphs(text)]
        for shard in range(SHARDS):
            with pa.output_stream(folder / f"{name}-{shard}.jsonl.zst") as file:
                file.write("".join(lines[shard::SHARDS]).encode())
