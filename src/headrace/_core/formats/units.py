"""Reading the units of one hand; see `hands`."""

from collections.abc import Sequence

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError, TransferError, ends_input
from headrace._core.formats.hands import Hand, Unit
from headrace._core.formats.origins import traced_stream
from headrace._core.formats.reader import Reader
from headrace._core.ops.combining.nested import OneError, Schedule
from headrace._core.ops.partitions.rows import EveryKth, Undivided
from headrace._core.plan.node import Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Following
from headrace._core.sources.ranges import Range
from headrace._core.storage import paths

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@frozen
class ReadUnits(Reader):
    """The rows of each unit whose number the input gives."""

    units: Sequence[Unit]
    given: Schedule

    @property
    def schedule(self) -> Schedule:
        return self.given

    def settings(self) -> str:
        return f"{len(self.units)} units"

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        unit: Unit = self.units[row.elements()[0]]
        part = unit.part
        try:
            if unit.version:  # The cuts of another version would tear rows.
                with paths.opened(unit.path, unit.version) as file:
                    file.read(0, 1)
                    part = self.format.aligned(file, part) if part.is_rough else part
        except TransferError:
            raise
        except (DataError, OSError) as error:
            return OneError(context, error)
        rows = traced_stream(self.format, context, unit.path, part)
        return rows if unit.rows == (0, 1) else _Sieve(context, rows, unit.rows)


def read_hand(reader: Reader, hands: Sequence[Hand], number: int) -> Node:
    units, turns = hands[number]
    numbers = reader.in_its_order(Range(0, len(units), 1, np.dtype(np.int64)))
    fields = numbers, reader.format, units, reader.schedule
    node = ReadUnits(*fields, name=reader.name, identity=reader.identity)
    return EveryKth(Undivided(node), turns) if turns else node


def sieved(start: int, count: int, fraction: tuple[float, float]) -> Indices:
    """Which of `count` rows from `start` on are in a fraction. Multiples of the golden ratio
    spread evenly over any stretch of rows, and fall into step with no pattern in them.
    """
    points = np.arange(start, start + count, dtype=np.uint64) * _GOLDEN_RATIO
    places = (points >> np.uint64(11)) / 2**53
    return np.flatnonzero((places >= fraction[0]) & (places < fraction[1]))


class _Sieve(Following):
    def __init__(self, context: Context, source: Cursor, fraction: tuple[float, float]) -> None:
        super().__init__(context, source)
        self._fraction, self._sizer = fraction, context.sizer()

    def _produce(self, wanted: int) -> Block | None:
        start = self.source.position
        if (block := self.source.next(self._sizer.rows)) is None:
            return None
        self._sizer.observe(block)
        kept = sieved(start, block.rows, self._fraction)
        if endings := [row for row, error in block.errors.items() if ends_input(error)]:
            kept = np.union1d(kept, endings)  # Every fraction has lost rows.
        return block.move(kept)
