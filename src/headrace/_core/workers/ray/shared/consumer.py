"""from_handle: one consumer's share of a dataset that runs in an actor."""

import os
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from headrace._core.data import checks
from headrace._core.data.block import Block
from headrace._core.data.errors import CheckpointError
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Combiner, Node, frozen
from headrace._core.plan.random import Seed
from headrace._core.plan.shares import Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.snapshot import START, Snapshot
from headrace._core.run.threads import Stop
from headrace._core.workers.ray.cluster import check_connected, ray
from headrace._core.workers.ray.shared.coordinator import Description, PassKey
from headrace._core.workers.ray.shared.dealing import Delivery, Lot
from headrace._core.workers.ray.shared.handle import Handle

_PROCESS = os.urandom(8).hex()
_LEAST_PATIENCE = 30.0  # With the actor, in seconds: a short timeout is meant for consumers.


@frozen
class _RemoteOperator(Combiner):
    """Stands for an operator of the shared plan in a fingerprint."""

    remote_name: str
    remote_arguments: str

    @property
    def operator(self) -> str:
        return self.remote_name

    def arguments(self) -> str:
        return self.remote_arguments


def from_handle(text: Any, consumer: Any) -> "FromHandle":
    handle, consumer = Handle.parse(text), checks.integer("consumer", consumer, 0)
    shared: Description = handle.answer(handle.actor().describe.remote(), Stop(), _LEAST_PATIENCE)
    checks.integer("consumer", consumer, 0, shared.consumers - 1)
    return FromHandle(handle, consumer, shared, Seed(shared.consumers, varies=False))


class _Fetched:
    spec: Any = None


@frozen
class FromHandle(Node):
    """It has copies of the plan's seeds. So epochs are counted, saved and restored here like any
    others, and the actor is told which pass to run.
    """

    handle: Handle
    consumer: int
    shared: Description
    counter: Seed  # It counts epochs if nothing is random, and puts `consumers` into states.

    operator = "from_handle"
    may_be_used_up = True
    in_fingerprint = False

    def declare(self, facts: Facts) -> Facts:
        whole = self.shared.facts
        own = Turns(self.shared.consumers, self.consumer).size(whole.cardinality)
        return whole._replace(
            cardinality=whole.cardinality if whole.cardinality < 0 else own,
            runs_user_code=False,
            may_fail=True,
            spec_is_known=False,
            options=facts.options,
            rank=self.consumer,
            shards=self.shared.consumers,
            partitions=None,
        ).drawing(self.counter)

    def settings(self) -> str:
        return f"consumer {self.consumer} of {self.shared.consumers}"

    def walk(self) -> Iterator[Node]:
        for operator, arguments, inputs in self.shared.operators:
            yield _RemoteOperator((Node(),) * inputs, operator, arguments)
        yield self

    def answer(self, call: Any, stop: Stop) -> Any:
        return self.handle.answer(call, stop, max(self.shared.timeout, _LEAST_PATIENCE))

    def spec(self) -> Any:
        fetched = self.kept(_Fetched)
        if fetched.spec is None:
            fetched.spec = self.answer(self.handle.actor().spec.remote(), Stop()).open()
        return fetched.spec

    def stream(self, context: Context) -> Cursor:
        return (_PeekCursor if context.peeking else _ConsumerCursor)(context, self)


class _PeekCursor(Cursor):
    def __init__(self, context: Context, node: FromHandle) -> None:
        super().__init__(context)
        self._node = node

    def _produce(self, wanted: int) -> Block | None:
        # Each call starts the plan again, so each asks for as much as all before it.
        call = self._node.handle.actor().peek.remote(self.position, max(wanted, self.position))
        lot: Lot | None = self._node.answer(call, self.context.stop)
        return lot.block() if lot else None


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
        draws = tuple(context.draws[seed] for seed in node.shared.facts.seeds)
        self._node, self._key = node, PassKey(epoch, draws, context.passes)
        self._actor: Any = None
        self._call: Any = None
        self._table: int | None = None
        self._lots: deque[Lot] = deque()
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
            self._lots.extend(delivery.lots)
            self._finished = delivery.ended
            if delivery.lots and not delivery.lots[-1].is_last:
                self._call = self._ask()
            if delivery.lots or delivery.ended:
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
        if not self._lots and not self._finished:
            self._receive()
        if not self._lots:
            return None
        lot = self._lots.popleft()
        self._snapshot, self._finished = lot.snapshot, lot.is_last
        return lot.block()

    def _bookmark(self) -> Any:
        return (self._snapshot, int(self._finished))

    def _restore(self, snapshot: Snapshot) -> None:
        self.position, self._mark = snapshot.position, snapshot
        place, finished = snapshot.bookmark or (START, False)
        self._snapshot = Snapshot(*place)
        # Shares can differ in length, so one that has ended need not agree on the step.
        self._finished = bool(finished) or 0 < self.position == self._node.cardinality
        if self.position and not self._finished:
            self._join()

    def close(self) -> None:
        table, self._table, self._call = self._table, None, None
        self._lots.clear()
        if table is not None and ray.is_initialized():
            call = self._actor.leave.remote(table, self._node.consumer)
            ray.wait([call], timeout=0.5)  # So that it precedes the next join, and this exit.
