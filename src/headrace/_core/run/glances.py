"""Noticing a look at the data that used up an epoch, which other ranks may not have taken."""

import os
import weakref
from collections.abc import Callable, Iterable, Mapping

from headrace._core.data.errors import warn
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw, Seed

_MOST_TAKEN = 5  # As in `for batch in dataset.take(3)`.

_latest: "weakref.WeakKeyDictionary[Seed, tuple[int, Pass]]" = weakref.WeakKeyDictionary()


class Pass:
    """How much of an epoch was delivered. It must keep neither its iterator nor its plan."""

    def __init__(self, plan: Node, position: Callable[[], int]) -> None:
        self._position: Callable[[], Callable[[], int] | None] = weakref.WeakMethod(position)
        self._operator, self._length = plan.identity, plan.length
        while not plan.in_fingerprint and plan.inputs:
            plan = plan.inputs[0]
        self._is_cut, self._pid = plan.may_change_if_last, os.getpid()
        self.delivered, self.ended = 0, False

    def was_glance(self, next_plan: Node) -> bool:
        position = self._position()
        delivered = position() if position else self.delivered
        if self._pid != os.getpid():  # A worker that a DataLoader has forked.
            return False
        if self._is_cut and next_plan.identity is not self._operator:
            return 0 < delivered <= _MOST_TAKEN
        return delivered == 1 and not self.ended and self._length != 1


def begin_pass(plan: Node, draws: Mapping[Seed, Draw], position: Callable[[], int]) -> Pass:
    """For a pass that has just claimed the next epoch. `position` is a method of its iterator."""
    seeds = [seed for seed in plan.seeds if seed.varies and not seed.implicit]
    follows = [s for s in seeds if s in _latest and _latest[s][0] == draws[s].epoch - 1]
    glanced = [seed for seed in follows if _latest[seed][1].was_glance(plan)]
    begun = Pass(plan, position)
    _latest.update({seed: (draws[seed].epoch, begun) for seed in seeds})
    if glanced and plan.facts.shards > 1:
        epoch = draws[glanced[0]].epoch
        warn(
            f"a look at the first elements used up epoch {epoch - 1}, so this rank runs epoch "
            f"{epoch}; unless every rank looked, their shares overlap. Look with at(0), or name "
            "the epoch with iterator(epoch=...) or to_torch().set_epoch(...)"
        )
    return begun


def forget_passes(seeds: Iterable[Seed]) -> None:
    """For when the epoch is set outright."""
    for seed in seeds:
        _latest.pop(seed, None)
