"""The work behind `Dataset.save`, `load` and `snapshot`, from their arguments."""

from typing import Any

from headrace._core.data import checks
from headrace._core.plan.node import Node
from headrace._core.saving import reader, writer
from headrace._core.saving.manifest import FINISHED, Manifest, inside, writing_in
from headrace._core.saving.origin import origin_of
from headrace._core.state.fingerprint import Fingerprint, digest
from headrace._core.storage import urls

_CODECS = {
    "": "none",
    "NONE": "none",
    "AUTO": "zstd",
    "ZSTD": "zstd",
    "GZIP": "gzip",
    "SNAPPY": "snappy",
}


def _folder(path: Any, storage_options: Any) -> str:
    return urls.without_file_scheme(
        urls.checked_path("path", path, urls.storage_options(storage_options))
    )


def _codec(compression: Any, **unsupported: Any) -> str:
    for name, value in unsupported.items():
        if value is not None:
            raise ValueError(
                f"{name} must be None: the shards are cut by size, read in the order that was "
                "saved, and resumed unasked. To reorder them, use block_shuffle"
            )
    name = "" if compression is None else checks.text("compression", compression).upper()
    if name not in _CODECS:
        raise ValueError(f"compression must be one of {list(_CODECS)[1:]}, got {compression!r:.80}")
    return _CODECS[name]


def save(
    plan: Node,
    elements: writer.Elements,
    path: Any,
    compression: Any,
    storage_options: Any,
    **unsupported: Any,
) -> None:
    folder, codec = _folder(path, storage_options), _codec(compression, **unsupported)
    with writing_in(folder):
        writer.save(plan, elements, folder, codec)


def load(path: Any, compression: Any, storage_options: Any, **unsupported: Any) -> Node:
    _codec(compression, **unsupported)
    return reader.load(_folder(path, storage_options))


def snapshot(
    plan: Node,
    elements: writer.Elements,
    path: Any,
    compression: Any,
    storage_options: Any,
    **unused: Any,
) -> Node:
    parent, codec = _folder(path, storage_options), _codec(compression, **unused)
    folder = inside(parent, digest(Fingerprint.of(plan).digest + origin_of(plan)))
    if not Manifest.read(folder, FINISHED):
        with writing_in(folder):
            if not Manifest.read(folder, FINISHED):  # Another rank may have been writing it.
                writer.save(plan, elements, folder, codec)
    return reader.load(folder)
