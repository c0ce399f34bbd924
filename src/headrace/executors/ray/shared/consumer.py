"""from_handle: one consumer's share of a dataset that runs in an actor."""

import os
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from headrace.data import checks
from headrace.data.block import Block
from headrace.data.errors import CheckpointError
from headrace.engine.context import Context
from headrace.engine.cursor import START, Cursor, Snapshot
from headrace.engine.plan import Node
from headrace.engine.random import Seed
from headrace.engine.threads import Stop
from headrace.executors.ray.cluster import check_connected, ray
from headrace.executors.ray.shared.coordinator import Description, PassKey
from headrace.executors.ray.shared.dealing import Delivery, Hand
from headrace.executors.ray.shared.handle import Handle

_PROCESS = os.urandom(8).hex()
_LEAST_PATIENCE = 30.0  # With the actor, in seconds: a short timeout is meant for consumers.


class _RemoteOperator(Node):
    """Stands for an operator of the shared plan in a fingerprint."""

    def __init__(self, operator: str, arguments: str, inputs: int) -> None:
        super().__init__(*(Node() for _ in range(inputs)))
        self.operator, self._arguments = operator, arguments

    def arguments(self) -> str:
        return self._arguments

    def walk(self) -> Iterator[Node]:
        yield self


class FromHandle(Node):
    """It has copies of the plan's seeds. So epochs are counted, saved and restored here like any
    others, and the actor is told which pass to run.
    """

    operator = "from_handle"
    in_fingerprint = False

    def __init__(self, handle: Any, consumer: Any) -> None:
        super().__init__()
        self.handle = Handle.parse(handle)
        self.consumer = checks.integer("consumer", consumer, 0)
        call = self.handle.actor().describe.remote()
        shared: Description = self.handle.answer(call, Stop(), _LEAST_PATIENCE)
        checks.integer("consumer", consumer, 0, shared.consumers - 1)
        self.shared = shared
        # It counts epochs even if nothing is random, and puts the number of consumers in states.
        self.counter = Seed(shared.consumers, varies=False)
        self.seeds = (*shared.seeds, self.counter)
        self.endless, self.reshuffles = shared.endless, shared.reshuffles
        self.unseeded = shared.unseeded
        self.indexed = self.spec_is_known = False
        self.streams = self.may_fail = True
        own_rows = -((self.consumer - shared.cardinality) // shared.consumers)
        self._set_cardinality(shared.cardinality if shared.cardinality < 0 else own_rows)
        self._operators = [_RemoteOperator(*operator) for operator in shared.operators]
        self._spec: Any = None

    def settings(self) -> str:
        return f"consumer {self.consumer} of {self.shared.consumers}"

    def walk(self) -> Iterator[Node]:
        yield from self._operators
        yield self

    def answer(self, call: Any, stop: Stop) -> Any:
        return self.handle.answer(call, stop, max(self.shared.timeout, _LEAST_PATIENCE))

    def spec(self) -> Any:
        if self._spec is None:
            self._spec = self.answer(self.handle.actor().spec.remote(), Stop()).open()
        return self._spec

    def stream(self, context: Context) -> Cursor:
        return (_PeekCursor if context.peeking else _ConsumerCursor)(context, self)


class _PeekCursor(Cursor):
    def __init__(self, context: Context, node: FromHandle) -> None:
        super().__init__(context)
        self._node = node

    def _produce(self, wanted: int) -> Block | None:
        # Each call starts the plan again, so each asks for as much as all before it.
        call = self._node.handle.actor().peek.remote(self.position, max(wanted, self.position))
        hand: Hand | None = self._node.answer(call, self.context.stop)
        return hand.block() if hand else None


class _ConsumerCursor(Cursor):
    """One call for more elements is always under way, which prefetches without a thread.

    The bookmark is the shared plan's snapshot, and whether this share has ended.
    """

    def __init__(self, context: Context, node: FromHandle) -> None:
        super().__init__(context)
        saved, epoch = context.draws[node.counter]
        if saved != node.shared.consumers:
            raise CheckpointError(
                f"the state was saved with consumers={saved}, and this dataset is shared with "
                f"consumers={node.shared.consumers}; share it with the same number"
            )
        draws = tuple(context.draws[seed] for seed in node.shared.seeds)
        self._node, self._key = node, PassKey(epoch, draws, context.passes)
        self._actor: Any = None
        self._call: Any = None
        self._table: int | None = None
        self._hands: deque[Hand] = deque()
        self._snapshot, self._finished = START, False

    def _join(self) -> None:
        node, stop = self._node, self.context.stop
        self._actor = node.handle.actor(stop)
        place = self._key, self.position, self._snapshot
        self._table = node.answer(self._actor.join.remote(node.consumer, _PROCESS, *place), stop)

    def _ask(self) -> Any:
        check_connected()
        return self._actor.collect.remote(self._table, self._node.consumer)

    def _receive(self) -> None:
        if self._table is None:
            self._join()
        timeout, moving = self._node.shared.timeout, time.monotonic()
        while True:
            call, self._call = self._call or self._ask(), None
            delivery: Delivery = self._node.answer(call, self.context.stop)
            self._hands.extend(delivery.hands)
            self._finished = delivery.ended
            if delivery.hands and not delivery.hands[-1].is_last:
                self._call = self._ask()
            if delivery.hands or delivery.ended:
                return
            if not delivery.laggards:  # A slow pipeline is no fault.
                moving = time.monotonic()
            elif time.monotonic() - moving > timeout:
                raise TimeoutError(
                    f"consumer {self._node.consumer} has waited {timeout:g} s for consumers "
                    f"{checks.brief(delivery.laggards)}, which are stalled, dead or in another "
                    "epoch; restore all consumers to the same step, or give share a longer timeout"
                )

    def _produce(self, wanted: int) -> Block | None:
        if not self._hands and not self._finished:
            self._receive()
        if not self._hands:
            return None
        hand = self._hands.popleft()
        self._snapshot, self._finished = hand.snapshot, hand.is_last
        return hand.block()

    def _bookmark(self) -> Any:
        return (self._snapshot, int(self._finished))

    def restore(self, snapshot: Snapshot) -> None:
        self.position, self._mark = snapshot[0], snapshot[1:]
        self._snapshot, finished = snapshot[2] or (START, False)
        # Shares can differ in length, so one that has ended need not agree on the step.
        self._finished = bool(finished) or 0 < self.position == self._node.cardinality
        if self.position and not self._finished:
            self._join()

    def close(self) -> None:
        table, self._table, self._call = self._table, None, None
        self._hands.clear()
        if table is not None and ray.is_initialized():
            call = self._actor.leave.remote(table, self._node.consumer)
            ray.wait([call], timeout=0.5)  # So that it precedes the next join, and this exit.
