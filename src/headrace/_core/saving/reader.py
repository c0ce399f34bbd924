"""Reading a saved dataset: its Parquet files, and a node that turns their rows into elements."""

import errno
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace._core.data.block import Block, concat
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.data.spec import describe
from headrace._core.formats.nodes import FileNames, ReadFiles
from headrace._core.formats.parquet import Parquet
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Node, Operator, Splitter, frozen
from headrace._core.plan.shares import Share
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, OneToOne, Piecewise
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.saving.fields import Field
from headrace._core.saving.manifest import FINISHED, UNFINISHED, Manifest, inside
from headrace._core.sources.arrays import tensor_slices
from headrace._core.sources.arrow_schema import ColumnChoice
from headrace._core.storage.paths import file_sizes


def load(folders: list[str]) -> Node:
    saved = [(folder, found) for folder in folders if (found := _manifest_in(folder)).shards]
    if not saved:
        return tensor_slices(np.zeros(0, np.float32))
    paths = [path for folder, manifest in saved for path in _shard_paths(folder, manifest)]
    first, whole = saved[0]
    for folder, manifest in saved[1:]:
        fields = list(map(Field.joined, whole.fields, manifest.fields))
        if manifest.structure != whole.structure or None in fields:
            raise ValueError(
                f"the folders in path must hold like elements, but {first} has "
                f"{describe(_spec(whole))} and {folder} has {describe(_spec(manifest))}; load "
                "each alone, and make them agree with map"
            )
        whole = Manifest(whole.nesting, list(filter(None, fields)), whole.shards + manifest.shards)
    files = Parquet(ColumnChoice.checked(None, None), paths.__iter__)
    return Loaded(ReadFiles(FileNames(paths), files, None), whole, whole.rows)


def _spec(manifest: Manifest) -> Any:
    return manifest.structure.unflatten([leaf.spec() for leaf in manifest.fields])


def _manifest_in(folder: str) -> Manifest:
    manifest = Manifest.read(folder, FINISHED)
    if manifest is None:
        problem = f"path has no {FINISHED}, so Dataset.save did not write it"
        if Manifest.read(folder, UNFINISHED):
            problem = "path holds an unfinished save; run that again, and it goes on where it was"
        raise FileNotFoundError(errno.ENOENT, problem, folder)
    return manifest


def _shard_paths(folder: str, manifest: Manifest) -> list[str]:
    paths = [inside(folder, shard["name"]) for shard in manifest.shards]
    for path, shard, size in zip(paths, manifest.shards, file_sizes(paths), strict=True):
        if size not in (shard["bytes"], None):
            found = "is missing" if isinstance(size, OSError) else f"has {size:,} bytes"
            raise DataError(f"{path} {found}, but was saved with {shard['bytes']:,}; copy it again")
    return paths


@frozen
class Loaded(Operator):
    manifest: Manifest
    rows: int | None  # None once the input is only a share of the files.

    operator = "load"
    position_cost = Cost.FREE
    is_row_wise = True

    def declare(self, facts: Facts) -> Facts:
        return facts if self.rows is None else facts.sized(self.rows)

    def split(self, share: Share, of: Splitter) -> Node:
        return self.over([of(self.source, share)], rows=None)

    def spec(self) -> Any:
        return _spec(self.manifest)

    def index(self, context: Context) -> Indexed:
        return _Decoded(open_indexed(self.source, context), _Decoder(self.manifest))

    def stream(self, context: Context) -> Cursor:
        return _DecodingCursor(context, open_cursor(self.source, context), _Decoder(self.manifest))


class _Decoder:
    def __init__(self, manifest: Manifest) -> None:
        self._structure, self._fields = manifest.structure, manifest.fields

    def __call__(self, block: Block) -> Block:
        if block.errors:
            return concat([run if run.errors else self(run) for run in block.runs()])
        columns: Any = block.structure.unflatten(block.columns)
        leaves = [leaf.decode(columns) for leaf in self._fields]
        return Block(self._structure, leaves, block.rows, origins=block.origins)


class _Decoded(Piecewise):
    def __init__(self, source: Indexed, decode: _Decoder) -> None:
        self._source, self._decode, self.length = source, decode, source.length

    def pieces(self, positions: Indices) -> Iterator[Block]:
        return map(self._decode, self._source.pieces(positions))

    def close(self) -> None:
        self._source.close()


class _DecodingCursor(OneToOne):
    def __init__(self, context: Context, source: Cursor, decode: _Decoder) -> None:
        super().__init__(context, source)
        self._decode = decode

    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next(wanted)
        return block and self._decode(block)
