"""Writing a pass as shards. Each shard is recorded with the iterator's state after it."""

import contextlib
import functools
import io
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.block import Block
from headrace._core.data.columns import Objects, is_untyped
from headrace._core.data.errors import CheckpointError, DataError, warn
from headrace._core.data.host import host
from headrace._core.data.optional_keys import completed, hides_dicts, with_keys_of
from headrace._core.data.ragged import RaggedSpec
from headrace._core.plan.node import Node
from headrace._core.run.threads import Pool, Stop, Task
from headrace._core.saving.blocks import Values, elements_of, first_element, leaves_of
from headrace._core.saving.fields import Field
from headrace._core.saving.manifest import (
    FINISHED,
    UNFINISHED,
    Manifest,
    describe_nesting,
    inside,
    remove,
)
from headrace._core.saving.released import released_origin
from headrace._core.storage.whole_files import read_whole, write_whole

# Shards double from the first size on, and are cut by time too, so that a kill loses little.
_FIRST_SHARD_ROWS = 256
_MOST_SHARD_BYTES, _MOST_SHARD_SECONDS = 128 << 20, 60
_ROW_GROUP_BYTES = 1 << 20  # What reading one row by position has to decode.
_LEAST_CHUNK_BYTES = 16 << 10  # Of one column in a row group, or wide tables drown in headers.

_END = object()

Shard: TypeAlias = dict[str, Any]


class Provenance(NamedTuple):
    """What the rows are made from."""

    digest: str
    version: str | None

    def made(self, manifest: Manifest, plan: Node) -> bool:
        if len(manifest.origin or "") == len(self.digest):
            return manifest.origin == self.digest
        return self.version is None and manifest.origin == released_origin(plan)


class Elements(Protocol):
    """What saving needs of an iterator."""

    @property
    def position(self) -> int: ...
    def __next__(self) -> Any: ...
    def _next_block(self, most: int) -> Block | None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: Any, *, strict: bool) -> None: ...
    def close(self) -> None: ...


def save(plan: Node, elements: Elements, folder: str, codec: str, origin: Provenance) -> None:
    """The folder keeps any earlier dataset until the new one is whole."""
    if plan.facts.endless:
        raise ValueError("save needs a dataset that ends; use take first")
    earlier = Manifest.read(folder, FINISHED)
    with contextlib.closing(elements):
        manifest = _resumed(plan, elements, folder, earlier, origin)
        manifest.origin = origin.digest
        writer = _ShardWriter(plan, folder, codec, manifest)
        with contextlib.closing(Pool("save", 1, Stop())) as pool, _progress(plan) as show:
            writing: Task[None] | None = None
            try:
                for rows, size in _shards(elements, plan, show):
                    state = elements.state_dict()
                    if writing:
                        writing.result()
                    writing = pool.submit(functools.partial(writer.write, rows, size, state))
            finally:
                if writing:
                    writing.result()
    manifest.state = manifest.origin = None
    manifest.write(folder, FINISHED)
    remove(folder, UNFINISHED)
    for shard in earlier.shards if earlier else ():
        remove(folder, shard["name"])


def _resumed(
    plan: Node, elements: Elements, folder: str, earlier: Manifest | None, origin: Provenance
) -> Manifest:
    manifest = Manifest.read(folder, UNFINISHED)
    # If the shards are the finished dataset's, its writer was killed before it could tidy up.
    if not manifest or not manifest.state or (earlier and earlier.shards == manifest.shards):
        return Manifest()
    try:
        if not origin.made(manifest, plan):
            raise CheckpointError(
                "it was made from other arrays, files or functions, or by another rank; "
                "version= stands for functions"
            )
        elements.load_state_dict(manifest.state, strict=False)
    except CheckpointError as error:
        warn(
            f"save starts again, since it cannot go on from the unfinished one in {folder}: {error}"
        )
        remove(folder, UNFINISHED)
        for shard in manifest.shards:
            remove(folder, shard["name"])
        return Manifest()
    return manifest


def _shards(
    elements: Elements, plan: Node, show: Callable[[int], None]
) -> Iterator[tuple[list[Any], int]]:
    """The rows of each shard, as elements and blocks, and their size."""
    most_bytes = min(_MOST_SHARD_BYTES, (plan.options.memory_budget or host().budget) // 8)
    rows: list[Any] = []
    count, size, most_rows = 0, 0, max(_FIRST_SHARD_ROWS, elements.position)
    began = shown = time.monotonic()
    while True:
        if (block := elements._next_block(most_rows - count)) is not None:
            rows.append(block)
            count, size = count + block.rows, size + block.nbytes
        elif (element := next(elements, _END)) is not _END:
            rows.append(element)
            count, size = count + 1, size + _native.measure([element])
        else:
            break
        if (now := time.monotonic()) - shown > 0.1:
            shown = now
            show(elements.position)
        # The first shard decides the dtypes, so the clock must have no part in its size.
        is_due = now - began > _MOST_SHARD_SECONDS and elements.position > count
        if count == most_rows == elements.position and _lacks_a_dtype(rows):
            most_rows *= 2
        if count >= most_rows or size >= most_bytes or is_due:
            yield rows, size
            rows, count, size, most_rows, began = [], 0, 0, elements.position, now
    if rows:
        yield rows, size


def _lacks_a_dtype(rows: list[Any]) -> bool:
    """Whether some leaf has been an empty list in all rows."""
    unsure = [
        at for at, leaf in enumerate(nest.flatten(first_element(rows))[0]) if is_untyped(leaf)
    ]
    try:
        leaves = Objects(elements_of(rows)).transposed()[0] if unsure else []
    except ValueError:  # Some rows lack a key.
        return False
    return any(all(map(is_untyped, leaves[at])) for at in unsure)


@contextlib.contextmanager
def _progress(plan: Node) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console.quiet = not (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, disable=console.quiet) as bar:
        task = bar.add_task("Saving", total=plan.length)
        yield lambda rows: bar.update(task, completed=rows)


class _ShardWriter:
    def __init__(self, plan: Node, folder: str, codec: str, manifest: Manifest) -> None:
        self._folder, self._codec, self._manifest = folder, codec, manifest
        self._specs = plan.known_leaves()

    def write(self, rows: list[Any], size: int, state: dict[str, Any]) -> None:
        import pyarrow as pa

        manifest = self._manifest
        before = dict(zip(manifest.structure.paths(), manifest.fields, strict=False))
        leaves = self._leaves(rows)
        manifest.fields = self._fields(before, leaves)
        columns: dict[str, Any] = {}
        for leaf, values in zip(manifest.fields, leaves, strict=True):
            try:
                columns.update(leaf.encode(values))
            except UnicodeEncodeError as error:
                raise _not_unicode(leaf.name, values, manifest.rows, error) from None
        outdated = list(manifest.shards) if manifest.fields != list(before.values()) else []
        for number, shard in enumerate(outdated):
            manifest.shards[number] = self._rewritten(number, shard, before)
        manifest.shards.append(self._shard(len(manifest.shards), pa.table(columns), size))
        manifest.state = state
        manifest.write(self._folder, UNFINISHED)
        for shard in outdated:
            remove(self._folder, shard["name"])

    def _leaves(self, rows: list[Any]) -> Sequence[Values]:
        """Each leaf's values. The manifest's nesting gains the keys that are new."""
        manifest = self._manifest
        if not manifest.shards:
            manifest.nesting = describe_nesting(first_element(rows))
        if columns := leaves_of(rows, manifest.structure):
            return columns
        rows = elements_of(rows)
        with contextlib.suppress(ValueError):
            leaves, structure = Objects(rows).transposed()
            if leaves and structure == manifest.structure and not any(map(hides_dicts, leaves)):
                return leaves
        template = functools.reduce(with_keys_of, rows, manifest.template)
        had_values = (not leaf.has_only_none for leaf in manifest.fields)
        kept = set(itertools.compress(manifest.structure.paths(), had_values))
        if kept <= set(nest.flatten(template)[1].paths()):
            manifest.nesting = describe_nesting(template)
        leaves, structure = Objects([completed(row, template) for row in rows]).transposed()
        if structure != manifest.structure or not leaves:
            raise DataError(
                f"save needs elements that hold values and nest alike, but has "
                f"{nest.outline(manifest.structure)} and {nest.outline(structure)}; make them agree"
            )
        return leaves

    def _fields(self, before: dict[Any, Field], leaves: Sequence[Values]) -> list[Field]:
        paths = self._manifest.structure.paths()
        names = [".".join(map(str, path)) or "value" for path in paths]
        # A leaf's own columns add a dot and a word to its name.
        taken = set(names)
        if len(taken) < len(names) or any(name.rpartition(".")[0] in taken for name in names):
            names = [f"{number}_{name}" for number, name in enumerate(names)]
        if not before:
            specs = self._specs if self._specs and len(self._specs) == len(names) else names
            return list(map(Field.of, names, leaves, [isinstance(s, RaggedSpec) for s in specs]))
        taken, fields = {leaf.name for leaf in before.values()}, []
        for path, name, values in zip(paths, names, leaves, strict=True):
            if path in before:
                fields.append(before[path].widened(values))
                continue
            while name in taken or name.rpartition(".")[0] in taken:
                name = f"_{name}"
            taken.add(name)
            fields.append(Field.of(name, [None, *values]))
        return fields

    def _rewritten(self, number: int, shard: Shard, before: dict[Any, Field]) -> Shard:
        """An earlier shard, with the columns that a new key or a first None has brought."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pq.read_table(pa.BufferReader(read_whole(inside(self._folder, shard["name"]))))
        columns: dict[str, Any] = {}
        for path, leaf in zip(self._manifest.structure.paths(), self._manifest.fields, strict=True):
            if path not in before or before[path].has_only_none:
                columns.update(leaf.encode([None] * len(table)))
                continue
            for name, _ in leaf.encode([]):
                is_stored = table.schema.get_field_index(name) >= 0
                columns[name] = table[name] if is_stored else pa.array(np.ones(len(table), bool))
        return self._shard(number, pa.table(columns), table.nbytes)

    def _shard(self, number: int, table: Any, size: int) -> Shard:
        import pyarrow.parquet as pq

        group_bytes = max(_ROW_GROUP_BYTES, _LEAST_CHUNK_BYTES * table.num_columns)
        content = io.BytesIO()
        pq.write_table(
            table,
            content,
            row_group_size=max(1, group_bytes * len(table) // max(1, size)),
            compression=self._codec,
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )
        # A name of its own, so that no writer ever changes a file that a manifest lists.
        name = f"{number:05}-{os.urandom(4).hex()}.parquet"
        write_whole(inside(self._folder, name), content.getvalue())
        return {"name": name, "rows": len(table), "bytes": content.tell()}


def _not_unicode(name: str, values: Values, first: int, error: UnicodeEncodeError) -> DataError:
    texts = (value.flat if isinstance(value, np.ndarray) else [value] for value in values)
    row = next((at for at, each in enumerate(texts) if error.object in each), 0)
    return DataError(
        f"save cannot store {name!r} of row {first + row:,}: {error.object[error.start]!a} is a "
        "lone surrogate, which UTF-8 cannot hold; mend it with map, as in "
        "text.encode(errors='replace').decode()"
    )
