"""Windows of tokens by position. Unlike records, they may overlap or leave gaps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.data.block import Block
from headrace.data.elements import Indices
from headrace.data.errors import NOT_ROWS, DataError
from headrace.data.spans import offsets_of
from headrace.engine.context import Context
from headrace.engine.cursor import Indexed
from headrace.formats.protocol import FileIndex
from headrace.storage import paths


class WindowRows(Indexed):
    """The `edges` of each file are a range of its windows' offsets."""

    def __init__(
        self, context: Context, files: Sequence[FileIndex], tokens: int, stored: np.dtype[Any]
    ) -> None:
        self._files, self._tokens, self._stored = files, tokens, stored
        self._firsts = offsets_of(np.array([file.rows for file in files], np.int64))
        self.length = int(self._firsts[-1])
        self._reservation = context.reserve("TokenDataset", "use a smaller length or batch size")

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
        ranges = zip(
            starts[np.r_[True, is_apart]].tolist(),
            (starts[np.r_[is_apart, True]] + width).tolist(),
            strict=True,
        )
        with paths.transferring(index.path), paths.open_for_seeking(index.path) as file:
            data = b"".join(file.read(stop - file.seek(start)) for start, stop in ranges)
        places = offsets_of(np.minimum(np.diff(starts), width))
        if len(data) != places[-1] + width:
            raise DataError(f"{index.path} has shrunk since it was indexed")
        tokens = np.frombuffer(data, self._stored)
        return np.lib.stride_tricks.sliding_window_view(tokens, self._tokens)[places // item]
