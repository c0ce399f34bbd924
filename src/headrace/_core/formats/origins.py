"""Giving the rows of files their origins; see `data.origins`."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices, object_array
from headrace._core.data.origins import Origins, RowSource
from headrace._core.formats.protocol import WHOLE, Format, Indexes, Part
from headrace._core.plan.facts import MAX_POSITION
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, Piecewise
from headrace._core.storage.running import running


def traced_stream(format: Format, context: Context, path: str, part: Part = WHOLE) -> Cursor:
    cursor = format.stream(context, path, part)
    cursor.numbered = RowSource(context.owner, path, format.row_name, part.first_row, part.start)
    return cursor


def rows_before(format: Format, context: Context, path: str, start: int) -> int:
    """How many rows lie before a part that does not know. This reads the file up to there."""
    with running(context), closing(format.stream(context, path, Part(0, start))) as cursor:
        return cursor.skip(MAX_POSITION)


def whole_files(context: Context, paths: list[str]) -> Origins:
    """Of rows that are a file each."""
    sources = object_array([RowSource(context.owner, path, "") for path in paths])
    return sources, np.zeros(len(paths), np.int64)


def traced_rows(format: Format, context: Context, files: Indexes) -> Indexed:
    return _TracedRows(format, context, files)


def _sources_by_owner(files: Indexes) -> dict[object, np.ndarray]:
    return {}


class _TracedRows(Piecewise):
    def __init__(self, format: Format, context: Context, files: Indexes) -> None:
        self._rows, self._firsts = format.open_rows(context, files), files.firsts
        self.length, known, owner = self._rows.length, files.table(_sources_by_owner), context.owner
        if owner not in known:
            known[owner] = object_array([RowSource(owner, f.path, format.row_name) for f in files])
        self._sources = known[owner]

    def pieces(self, positions: Indices) -> Iterator[Block]:
        def traced(block: Block) -> Block:
            nonlocal positions
            own, positions = positions[: block.rows], positions[block.rows :]
            if block.origins[0] is not None:  # The format knows better.
                return block
            if len(self._sources) == 1:
                block.origins = self._sources[0], own
            else:
                numbers = self._firsts.searchsorted(own, "right") - 1
                block.origins = self._sources[numbers], own - self._firsts[numbers]
            return block

        return map(traced, self._rows.pieces(positions))

    def close(self) -> None:
        self._rows.close()
