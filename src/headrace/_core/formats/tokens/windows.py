"""Windows of tokens by position. Unlike records, they may overlap or leave gaps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import NOT_ROWS, DataError
from headrace._core.data.spans import offsets_of
from headrace._core.formats.protocol import Indexes
from headrace._core.run.context import Context
from headrace._core.run.cursor import Indexed
from headrace._core.storage import paths


class WindowRows(Indexed):
    """The `edges` of each file are a range of its windows' offsets."""

    def __init__(
        self, context: Context, files: Indexes, tokens: int, stored: np.dtype[Any]
    ) -> None:
        self._files, self._tokens, self._stored = files, tokens, stored
        self._firsts = files.firsts
        self.length = int(self._firsts[-1])
        self._block_rows = max(1, context.block_bytes // (tokens * stored.itemsize))
        self._reservation = context.reserve("TokenDataset", "use a smaller length or batch size")

    def pieces(self, positions: Indices) -> Iterator[Block]:
        for start in range(0, len(positions), self._block_rows):
            yield self.gather(positions[start : start + self._block_rows])

    def gather(self, positions: Indices) -> Block:
        self._reservation.check(2 * len(positions) * self._tokens * self._stored.itemsize)
        rows = np.zeros((len(positions), self._tokens), self._stored.newbyteorder("="))
        numbers = np.searchsorted(self._firsts, positions, side="right") - 1
        errors: dict[int, Exception] = {}
        order = np.argsort(positions)
        for chosen in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            number = int(numbers[chosen[0]])
            try:
                rows[chosen] = self._read(number, positions[chosen] - self._firsts[number])
            except NOT_ROWS:
                raise
            except (DataError, OSError) as error:
                errors.update(dict.fromkeys(chosen.tolist(), error))
        block = Block.of_column(rows)
        block.errors = errors
        return block

    def _read(self, number: int, windows: Indices) -> Any:
        """Windows in rising order. Those that touch are read together."""
        index, item = self._files[number], self._stored.itemsize
        width, first = self._tokens * item, int(index.edges[0])
        starts = first + windows * (int(index.edges[1]) - first)
        is_apart = np.diff(starts) > width
        stops = starts[np.r_[is_apart, True]] + width
        ranges = list(zip(starts[np.r_[True, is_apart]].tolist(), stops.tolist(), strict=True))
        with paths.opened(index.path, index.version) as file:
            file.prefetch(ranges)
            data = b"".join(file.read_ranges(ranges))
        places = offsets_of(np.minimum(np.diff(starts), width))
        tokens = np.frombuffer(data, self._stored)
        return np.lib.stride_tricks.sliding_window_view(tokens, self._tokens)[places // item]
