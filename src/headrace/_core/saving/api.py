"""The work behind `Dataset.save`, `load` and `snapshot`, from their arguments."""

from typing import Any

from headrace._core.data import checks
from headrace._core.ops.caching.provenance import checked_version, provenance
from headrace._core.plan.node import Node
from headrace._core.saving import reader, writer
from headrace._core.saving.manifest import FINISHED, UNFINISHED, Manifest, inside, writing_in
from headrace._core.saving.released import released_origin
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
    version: Any = None,
    **unsupported: Any,
) -> None:
    folder, codec = _folder(path, storage_options), _codec(compression, **unsupported)
    version = checked_version(version)
    origin = writer.Provenance(provenance(plan, version, resuming=True), version)
    with writing_in(folder):
        writer.save(plan, elements, folder, codec, origin)


def load(path: Any, compression: Any, storage_options: Any, **unsupported: Any) -> Node:
    _codec(compression, **unsupported)
    paths = path if isinstance(path, list | tuple) else [path]
    if not paths:
        raise ValueError("path must name at least one folder, got an empty list")
    return reader.load([_folder(each, storage_options) for each in paths])


def snapshot(
    plan: Node,
    elements: writer.Elements,
    path: Any,
    compression: Any,
    storage_options: Any,
    version: Any = None,
    **unused: Any,
) -> Node:
    parent, codec = _folder(path, storage_options), _codec(compression, **unused)
    version = checked_version(version)
    origin = writer.Provenance(provenance(plan, version), version)
    folder = inside(parent, origin.digest)
    if not Manifest.read(folder, FINISHED) and version is None:
        older = inside(parent, digest(Fingerprint.of(plan).digest + released_origin(plan)))
        if Manifest.read(older, FINISHED) or Manifest.read(older, UNFINISHED):
            folder = older
    if not Manifest.read(folder, FINISHED):
        with writing_in(folder):
            if not Manifest.read(folder, FINISHED):  # Another rank may have been writing it.
                writer.save(plan, elements, folder, codec, origin)
    return reader.load([folder])
