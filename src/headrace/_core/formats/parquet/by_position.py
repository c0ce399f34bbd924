"""Reading the rows of Parquet files by position."""

import contextlib
import copy
import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from headrace._core.data.block import Block, concat
from headrace._core.data.elements import Indices
from headrace._core.data.errors import (
    DataError,
    MemoryBudgetError,
    TransferError,
    warn,
)
from headrace._core.data.spans import offsets_of
from headrace._core.formats.parquet.file import AHEAD_BYTES, ParquetFile
from headrace._core.formats.parquet.model import Model
from headrace._core.formats.protocol import (
    FileIndex,
    Indexes,
)
from headrace._core.run.context import Context
from headrace._core.run.pieces import OfUnknownSizes
from headrace._core.storage import paths

_MOST_OPEN_FILES = 32  # Each holds its footer.
_BUDGET_SHARES = 4  # Decoded row groups may take one of this many shares of the memory budget.
_MOST_REPEATS = 8  # Rows decoded again for each row delivered, before a warning.


def _row_groups(files: Indexes) -> tuple[list[tuple[FileIndex, int]], Indices]:
    """Each group's file and number, and the groups' first rows."""
    # A file that cannot be read counts as one group, whose one row is the error.
    sizes = [[1] if file.damage else np.diff(file.edges).tolist() for file in files]
    groups = [(f, n) for f, own in zip(files, sizes, strict=True) for n in range(len(own))]
    return groups, offsets_of(np.fromiter(itertools.chain(*sizes), np.int64))


class ParquetRows(OfUnknownSizes):
    """Rows by position. The row groups used last stay decoded, in a share of the memory budget."""

    def __init__(self, context: Context, model: Model, files: Indexes) -> None:
        super().__init__(context.block_bytes)
        self._model, self._stop, self._owner = model, context.stop, context.owner
        self._groups, self._firsts = files.table(_row_groups)
        self.length = int(self._firsts[-1])
        self._open: dict[str, ParquetFile] = {}  # The latest used is last.
        self._upcoming: deque[int] = deque()  # The groups that this gather has yet to decode.
        self._kept: dict[int, tuple[Block, int]] = {}  # With their bytes; the latest used is last.
        self._most_bytes = context.budget.limit // _BUDGET_SHARES
        self._spared_bytes = context.budget.limit // 2
        self._fair_bytes = min(self._most_bytes, self._spared_bytes // context.siblings)
        self._reservation = context.reserve("read_parquet by position", "read fewer columns")
        self._fetched: dict[int, list[tuple[int, int]]] = {}  # The ranges of upcoming groups.
        self._decoded = np.zeros(len(self._groups), bool)
        self._waste = 0  # Rows decoded again, beyond what the rows delivered make up for.
        self._fetched_bytes = context.allowance()

    def _gather_if_small(self, positions: Indices) -> Block | None:
        order = np.argsort(positions, kind="stable")
        groups = np.searchsorted(self._firsts, positions[order], side="right") - 1
        numbers, starts = np.unique(groups, return_index=True)
        wanted = list(zip(numbers.tolist(), np.split(order, starts[1:]), strict=True))
        # Kept groups come first, before decoding the others pushes them out.
        wanted.sort(key=lambda item: item[0] not in self._kept)
        self._upcoming = deque(n for n, _ in wanted if n not in self._kept)
        decoded, blocks, room, left = list(self._upcoming), [], self._max_bytes, len(positions)
        for number, at in wanted:
            for block in self._rows(number, positions[at] - self._firsts[number]):
                blocks.append(block)
                room, left = room - block.nbytes, left - block.rows
                if left and room <= 0:
                    return None
        self._count_waste(decoded, len(positions))
        block = concat(blocks).move(np.argsort(np.concatenate([at for _, at in wanted])))
        if block.errors:  # A raised error refers to the user's frames, so kept ones are copied.
            block.errors = {row: copy.copy(error) for row, error in block.errors.items()}
        return block

    def _count_waste(self, groups: list[int], delivered: int) -> None:
        again = np.array(groups, np.int64)[self._decoded[groups]]
        self._decoded[groups] = True
        rows = int((self._firsts[again + 1] - self._firsts[again]).sum())
        self._waste = max(0, self._waste + rows - _MOST_REPEATS * delivered)
        # Only after a whole pass, so that a few stray reads stay quiet.
        if self._waste > self._firsts[-1] and not self._model.has_warned_of_waste:
            self._model.has_warned_of_waste = True
            warn(
                "Parquet row groups are decoded again and again, since those in use do not fit a "
                "quarter of the memory budget; use block_shuffle in place of global_shuffle, write "
                "smaller row groups, or raise Options.memory_budget"
            )

    def _rows(self, number: int, rows: Indices) -> Iterator[Block]:
        """The sorted `rows` of a group. Each that damage makes unreadable is an error."""
        if number in self._kept:
            self._kept[number] = self._kept.pop(number)
            yield self._kept[number][0].take(rows)
            return
        whole: list[Block] = []
        first = size = done = 0
        try:
            for block in self._decode(number):
                self._stop.check()
                stop = int(np.searchsorted(rows, first + block.rows))
                if stop > done:
                    yield block.take(rows[done:stop] - first)
                first, size, done = first + block.rows, size + block.nbytes, stop
                whole.append(block)
                if size > self._most_bytes:  # Too large to keep, so read no further than needed.
                    whole.clear()
                    if done == len(rows):
                        break
        except TransferError:
            raise
        except (DataError, OSError) as error:
            whole.clear()
            if lost := len(rows) - done:
                yield Block.of([None] * lost, dict.fromkeys(range(lost), error))
        if whole:
            self._keep(number, whole, size)

    def _decode(self, number: int) -> Iterator[Block]:
        index, group = self._groups[number]
        if index.damage:
            raise DataError(index.damage)
        file = self._file(index)
        if not paths.is_remote(index.path):
            yield from file.blocks(group, self._model.converter())
            return
        try:
            self._fetch_upcoming()
            yield from file.blocks(group, self._model.converter())
        finally:
            while self._upcoming and self._upcoming[0] <= number:
                self._upcoming.popleft()
            ranges = self._fetched.pop(number, [])
            self._fetched_bytes.grow(-sum(stop - start for start, stop in ranges))
            following = next(iter(self._fetched), None)
            is_needed = following is not None and self._groups[following][0].path == index.path
            file.file.release(max(ranges, default=(0, 0))[1] if is_needed else None)

    def _fetch_upcoming(self) -> None:
        """Ask for the next groups together, so that neighbours merge and waits overlap."""
        wanted: dict[ParquetFile, list[tuple[int, int]]] = {}
        for number in self._upcoming:
            index, group = self._groups[number]
            is_full = self._fetched_bytes.bytes >= AHEAD_BYTES or len(wanted) >= _MOST_OPEN_FILES
            if is_full or number in self._fetched or index.damage:
                break
            try:
                file = self._file(index)
                ranges = file.ranges(group, self._model.converter())
                size = sum(stop - start for start, stop in ranges)
                if self._fetched_bytes.bytes + size > self._fetched_bytes.room:
                    break
                self._fetched_bytes.grow(size)
            except TransferError:
                raise
            except (DataError, OSError):  # Its own turn will tell.
                break
            self._fetched[number] = ranges
            wanted.setdefault(file, []).extend(ranges)
        for file, ranges in wanted.items():
            file.file.prefetch(ranges)

    def _file(self, index: FileIndex) -> ParquetFile:
        file = self._open.pop(index.path, None)
        if file is None or file.failed:
            if len(self._open) >= _MOST_OPEN_FILES:
                self._open.pop(next(iter(self._open))).close()
            file = self._model.open(index.path, index.version)
            file.source.owner = self._owner
        self._open[index.path] = file
        return file

    def _keep(self, number: int, blocks: list[Block], size: int) -> None:
        while self._kept and self._reservation.bytes + size > self._fair_bytes:
            self._reservation.grow(-self._kept.pop(next(iter(self._kept)))[1])
        # One group beyond a fair part is kept too, unless other operators may need the room.
        if size > max(self._fair_bytes, self._reservation.spare - self._spared_bytes):
            return
        with contextlib.suppress(MemoryBudgetError):  # It is decoded again when next needed.
            self._reservation.grow(size)
            self._kept[number] = concat(blocks), size

    def close(self) -> None:
        self._kept.clear()
        self._reservation.resize(0)
        self._fetched_bytes.resize(0)
        while self._open:
            self._open.popitem()[1].close()
