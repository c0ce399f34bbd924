"""The actor: it holds a shared plan, and brings consumers that want the same pass together."""

import itertools
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace._core.data.errors import CheckpointError
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw
from headrace._core.run.context import Context
from headrace._core.run.opening import open_cursor, peek_context
from headrace._core.run.snapshot import Snapshot
from headrace._core.workers.calls import Reply, SentError
from headrace._core.workers.ray.parcel import Parcel
from headrace._core.workers.ray.shared.dealing import Deal, Delivery, Lot

_COLLECT_SECONDS = 0.25
_MOST_IDLE_PASSES, _MOST_PASSES = 4, 32
_REMEMBERED_ENDINGS = 256
_REMEDY = "all consumers must restore the same step before any of them reads"


class Description(NamedTuple):
    """What a consumer knows of the plan."""

    consumers: int
    timeout: float
    facts: Facts
    operators: list[tuple[str, str, int]]  # For fingerprints: name, arguments, count of inputs.


class PassKey(NamedTuple):
    """All that decides the elements of a pass. States hold it, so a new actor can continue."""

    epoch: int
    draws: tuple[Draw, ...]
    passes: tuple[int, ...]


@dataclass
class _Table:
    """A pass and those who read it."""

    key: PassKey
    deal: Deal
    joined: set[int] = field(default_factory=set)
    present: dict[int, str] = field(default_factory=dict)  # The process of each consumer.
    was_read: bool = False


class Coordinator:
    """Ray calls these methods from several threads. Errors are returned, to keep their types."""

    def __init__(self, consumers: int, timeout: float) -> None:
        self._consumers, self._timeout = consumers, timeout
        self._lock = threading.Lock()
        self._tables: dict[int, _Table] = {}
        self._endings: dict[int, Exception] = {}
        self._numbers = itertools.count()

    def load(self, parcel: Parcel) -> SentError | None:
        try:
            plan, lowered = parcel.open()
            nodes = [node for node in plan.walk() if node.in_fingerprint]
            operators = [(node.operator, node.arguments(), len(node.inputs)) for node in nodes]
        except Exception as error:
            return SentError.of(error)
        self._plan: Node = plan
        self._lowered: Node = lowered
        self._description = Description(self._consumers, self._timeout, plan.facts, operators)
        return None

    def describe(self) -> Description:
        return self._description

    def spec(self) -> Parcel | SentError:
        try:
            return Parcel.of(self._plan.spec())
        except Exception as error:
            return SentError.of(error)

    def peek(self, start: int, rows: int) -> Lot | SentError | None:
        """Rows to learn a spec from, outside any pass."""
        try:
            cursor = open_cursor(self._plan, peek_context(self._plan))
            try:
                cursor.skip(start)
                block = cursor.read(rows)
            finally:
                cursor.close()
            if block is None:
                return None
            parcel = Parcel.of_reply(Reply.of(block, range(start, start + block.rows), "share"))
            return Lot(parcel, block.rows, cursor.snapshot(), False)
        except Exception as error:
            return SentError.of(error)

    def join(
        self, consumer: int, process: str, key: PassKey, step: int, snapshot: Snapshot
    ) -> int | SentError:
        """The number of the table at which `consumer` now sits. This never waits for others."""
        with self._lock:
            self._end_tables_of_predecessor(consumer, process, key)
            free = {
                number: table
                for number, table in self._tables.items()
                if table.key == key and consumer not in table.joined
            }
            fitting = [number for number, table in free.items() if table.deal.step == step]
            if fitting:
                number = min(fitting, key=lambda number: not free[number].present)
            elif others := [number for number, table in free.items() if table.present]:
                other = free[others[0]]
                error = CheckpointError(
                    f"consumer {consumer} starts at step {step}, but consumer "
                    f"{min(other.present)} at step {other.deal.step}; {_REMEDY}"
                )
                self._end(others[0], error)
                return SentError.of(error)
            else:
                number = self._open(key, step, snapshot)
            self._tables[number].joined.add(consumer)
            self._tables[number].present[consumer] = process
            return number

    def _end_tables_of_predecessor(self, consumer: int, process: str, key: PassKey) -> None:
        for number, table in list(self._tables.items()):
            if table.key == key and table.present.get(consumer, process) != process:
                problem = f"another process has started to read as consumer {consumer}"
                self._end(number, RuntimeError(f"{problem}; give each its own, and {_REMEDY}"))

    def _open(self, key: PassKey, step: int, snapshot: Snapshot) -> int:
        # A consumer that comes for an idle pass after it has gone gets the same elements anew.
        idle = [number for number, table in self._tables.items() if not table.present]
        for number in idle[:-_MOST_IDLE_PASSES]:
            self._end(number)
        if len(self._tables) >= _MOST_PASSES:
            problem = f"over {_MOST_PASSES} passes of a shared dataset are open"
            self._end(min(self._tables), RuntimeError(f"{problem}; close unused iterators"))
        draws = dict(zip(self._plan.seeds, key.draws, strict=True))
        context = Context.start(self._plan.options, draws)._replace(passes=key.passes)
        number = next(self._numbers)
        deal = Deal(self._lowered, context, self._consumers, step, snapshot)
        self._tables[number] = _Table(key, deal)
        return number

    def _end(self, number: int, reason: Exception | None = None) -> None:
        self._tables.pop(number).deal.close()
        if reason:
            self._endings[number] = reason
            if len(self._endings) > _REMEMBERED_ENDINGS:
                del self._endings[min(self._endings)]

    def collect(self, number: int, consumer: int) -> Delivery | SentError:
        with self._lock:
            table = self._tables.get(number)
            if table is None:
                unknown = RuntimeError(f"this pass of the shared dataset has ended; {_REMEDY}")
                return SentError.of(self._endings.get(number, unknown))
            table.was_read = True
        return table.deal.collect(consumer, min(_COLLECT_SECONDS, self._timeout / 4))

    def leave(self, number: int, consumer: int) -> None:
        with self._lock:
            if table := self._tables.get(number):
                table.present.pop(consumer, None)
                table.deal.leave(consumer)
                awaits_others = table.was_read and len(table.joined) < self._consumers
                if not table.present and not awaits_others:
                    self._end(number)
