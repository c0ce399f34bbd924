"""Writing a pass as shards. Each shard is recorded with the iterator's state after it."""

import contextlib
import io
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

from headrace._core.data import _native, nest
from headrace._core.data.columns import Objects, is_untyped
from headrace._core.data.errors import CheckpointError, DataError, warn
from headrace._core.data.host import host
from headrace._core.data.ragged import RaggedSpec
from headrace._core.plan.node import Node
from headrace._core.run.threads import Pool, Stop, Task
from headrace._core.saving.fields import Field
from headrace._core.saving.manifest import (
    FINISHED,
    UNFINISHED,
    Manifest,
    describe_nesting,
    inside,
    remove,
)
from headrace._core.saving.origin import origin_of
from headrace._core.storage.whole_files import write_whole

# Shards double from the first size on, and are cut by time too, so that a kill loses little.
_FIRST_SHARD_ROWS = 256
_MOST_SHARD_BYTES, _MOST_SHARD_SECONDS = 128 << 20, 60
_ROW_GROUP_BYTES = 1 << 20  # What reading one row by position has to decode.


class Elements(Protocol):
    """What saving needs of an iterator."""

    @property
    def position(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: Any, *, strict: bool) -> None: ...
    def close(self) -> None: ...


def save(plan: Node, elements: Elements, folder: str, codec: str) -> None:
    """The folder keeps any earlier dataset until the new one is whole."""
    if plan.facts.endless:
        raise ValueError("save needs a dataset that ends; use take first")
    earlier = Manifest.read(folder, FINISHED)
    with contextlib.closing(elements):
        manifest = _resumed(elements, folder, earlier, origin_of(plan))
        writer = _ShardWriter(plan, folder, codec, manifest)
        with contextlib.closing(Pool("save", 1, Stop())) as pool, _progress(plan) as show:
            writing: Task[None] | None = None
            try:
                for rows, size in _shards(elements, plan, show):
                    state = elements.state_dict()
                    if writing:
                        writing.result()
                    writing = pool.submit(partial(writer.write, rows, size, state))
            finally:
                if writing:
                    writing.result()
    manifest.state = manifest.origin = None
    manifest.write(folder, FINISHED)
    remove(folder, UNFINISHED)
    for shard in earlier.shards if earlier else ():
        remove(folder, shard["name"])


def _resumed(elements: Elements, folder: str, earlier: Manifest | None, origin: str) -> Manifest:
    manifest = Manifest.read(folder, UNFINISHED)
    # If the shards are the finished dataset's, its writer was killed before it could tidy up.
    if not manifest or not manifest.state or (earlier and earlier.shards == manifest.shards):
        return Manifest(origin=origin)
    try:
        if manifest.origin != origin:
            raise CheckpointError("it was made from other arrays or paths, or by another rank")
        elements.load_state_dict(manifest.state, strict=False)
    except CheckpointError as error:
        warn(
            f"save starts again, since it cannot go on from the unfinished one in {folder}: {error}"
        )
        remove(folder, UNFINISHED)
        for shard in manifest.shards:
            remove(folder, shard["name"])
        return Manifest(origin=origin)
    return manifest


def _shards(
    elements: Elements, plan: Node, show: Callable[[int], None]
) -> Iterator[tuple[list[Any], int]]:
    """The rows of each shard, and their size."""
    most_bytes = min(_MOST_SHARD_BYTES, (plan.options.memory_budget or host().budget) // 8)
    rows: list[Any] = []
    size, most_rows = 0, max(_FIRST_SHARD_ROWS, elements.position)
    began = shown = time.monotonic()
    for element in elements:
        rows.append(element)
        size += _native.measure([element])
        if (now := time.monotonic()) - shown > 0.1:
            shown = now
            show(elements.position)
        # The first shard decides the dtypes, so the clock must have no part in its size.
        is_due = now - began > _MOST_SHARD_SECONDS and elements.position > len(rows)
        if len(rows) == most_rows == elements.position and _lacks_a_dtype(rows):
            most_rows *= 2
        if len(rows) >= most_rows or size >= most_bytes or is_due:
            yield rows, size
            rows, size, most_rows, began = [], 0, elements.position, now
    if rows:
        yield rows, size


def _lacks_a_dtype(rows: list[Any]) -> bool:
    """Whether some leaf has been an empty list in all rows."""
    return any(all(map(is_untyped, leaf)) for leaf in Objects(rows).transposed()[0])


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

    def _describe(self, first: Any, structure: nest.Structure, leaves: list[Any]) -> None:
        self._manifest.nesting = describe_nesting(first)
        names = [".".join(map(str, path)) or "value" for path in structure.paths()]
        # A leaf's own columns add a dot and a word to its name.
        if len(set(names)) < len(names) or any(n.rpartition(".")[0] in names for n in names):
            names = [f"{number}_{name}" for number, name in enumerate(names)]
        ragged = [isinstance(spec, RaggedSpec) for spec in self._specs or names]
        self._manifest.fields = list(map(Field.of, names, leaves, ragged))

    def write(self, rows: list[Any], size: int, state: dict[str, Any]) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        manifest = self._manifest
        leaves, structure = Objects(rows).transposed()
        if not manifest.shards:
            self._describe(rows[0], structure, leaves)
        if structure != manifest.structure or not leaves:
            raise DataError(
                f"save needs elements that hold values and nest alike, but has "
                f"{nest.outline(manifest.structure)} and {nest.outline(structure)}; make them agree"
            )
        pairs = zip(manifest.fields, leaves, strict=True)
        table = pa.table(dict(column for leaf, values in pairs for column in leaf.encode(values)))
        content = io.BytesIO()
        pq.write_table(
            table,
            content,
            row_group_size=max(1, _ROW_GROUP_BYTES * len(rows) // size),
            compression=self._codec,
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )
        # A name of its own, so that no writer ever changes a file that a manifest lists.
        name = f"{len(manifest.shards):05}-{os.urandom(4).hex()}.parquet"
        write_whole(inside(self._folder, name), content.getvalue())
        manifest.shards.append({"name": name, "rows": len(rows), "bytes": content.tell()})
        manifest.state = state
        manifest.write(self._folder, UNFINISHED)
