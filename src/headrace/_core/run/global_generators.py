"""Python's, NumPy's and torch's global generators in a worker process.

They are seeded for each call of a function, so that its draws depend on neither the worker nor the
size of blocks. That takes longer than many functions do, so it stops for one that draws nothing in
its first calls. If it draws later after all, the worker's answer is dropped, and made again by a
worker that seeds every call.
"""

import importlib
import os
import random
import sys
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from headrace._core.plan.random import building, derive

T = TypeVar("T")

_PLACES = {"random": "_inst", "numpy.random.mtrand": "_rand", "torch": "default_generator"}
_TYPE_NAMES = {"Random": "random", "RandomState": "numpy.random.mtrand", "Generator": "torch"}
_TRIED_CALLS = 8


def name_of(value: Any) -> str | None:
    """`random.random` and its like are methods, and a pickle would take their generator along."""
    module = _TYPE_NAMES.get(type(value).__name__)
    return module if module and _generator(module) is value else None


def named(module: str) -> Any:
    return getattr(importlib.import_module(module), _PLACES[module])


def _generator(module: str) -> Any:
    return getattr(sys.modules.get(module), _PLACES[module], None)


def seed(value: int) -> None:
    """Seed those that are imported, with a number of 64 bits."""
    random.seed(value)
    if numpy := _generator("numpy.random.mtrand"):
        numpy.seed(value >> 32)
    if torch := _generator("torch"):
        torch.manual_seed(value & 0xFFFF_FFFF)  # The same number would give NumPy's draws.


def _states() -> dict[str, Any]:
    numpy = named("numpy.random.mtrand").get_state(legacy=False)
    words = numpy["state"].pop("key", memoryview(b"")).tobytes()
    states = {"random": random.getstate(), "numpy": (words, repr(numpy))}
    if torch := _generator("torch"):
        states["torch"] = torch.get_state().numpy().tobytes()
    return states


class Drawn(NamedTuple):
    """A function is known to draw."""

    modules: tuple[str, ...]  # To import first: a generator cannot be seeded before it is there.


class _Watch:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # Threads take turns, since they share the generators.
        self.seeds_all = self.has_missed = False
        self.calls: Counter[Any] = Counter()
        self.expected: dict[str, Any] = {}

    def have_moved(self) -> bool:
        before, now = self.expected, _states()
        if "torch" in now and "torch" not in before:
            torch = _generator("torch")
            before["torch"] = now["torch"]
            unused = type(torch)().manual_seed(torch.initial_seed()).get_state().numpy().tobytes()
            self.has_missed |= unused != now["torch"]
        return now != before

    def call(self, kind: Any, value: int, function: Callable[..., T], *arguments: Any) -> T:
        with self.lock:
            self.calls[kind] += 1
            if is_trial := not self.seeds_all:
                self.has_missed |= self.have_moved()
            seed(value)
            self.expected = _states() if is_trial else {}
            try:
                return function(*arguments)
            finally:
                self.seeds_all = self.seeds_all or self.have_moved()
                type(building).seeded_rows += self.seeds_all  # So `repeat` keeps its passes apart.


_watch = _Watch()


def begin(drawn: Drawn | None) -> None:
    """Call it in a worker once it has its job, whose modules may have seeded all workers alike."""
    for module in "numpy.random", *(drawn.modules if drawn else ()):
        importlib.import_module(module)
    with _watch.lock:
        seed(int.from_bytes(os.urandom(8)))
        _watch.seeds_all, _watch.has_missed = _watch.seeds_all or drawn is not None, False
        _watch.expected = _states()


def missed() -> Drawn | None:
    """Whether anything has drawn without a seed."""
    if not _watch.seeds_all:
        with _watch.lock:
            _watch.has_missed |= not _watch.seeds_all and _watch.have_moved()
    return Drawn(tuple(filter(_generator, _PLACES))) if _watch.has_missed else None


def is_seeding(kind: Any) -> bool:
    return _watch.seeds_all or _watch.calls[kind] < _TRIED_CALLS


def kind_of(function: Any) -> Any:
    """What stays the same when a closure is made anew."""
    return getattr(function, "__code__", None) or type(function)


def seeded(
    function: Callable[..., T], kind: Any, key: int, position: Callable[..., int]
) -> Callable[..., T]:
    """`function`, for the calls of one block. `position` is given the same arguments."""

    def call(*arguments: Any) -> T:
        if not is_seeding(kind):
            return function(*arguments)
        return _watch.call(kind, derive(key, position(*arguments)), function, *arguments)

    return call if is_seeding(kind) else function
