"""Seeds, keys and orders. Checkpoints depend on every result here: they must never change."""

import copy
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from typing import ClassVar, NamedTuple

from headrace._core.data import _native, checks
from headrace._core.data.elements import Array, Indices

_UINT64 = 2**64 - 1
_LARGEST_TABLE = 2**16
_epoch_lock = threading.Lock()
# Called before epochs are read and after they change, for seeds that other processes also count.
epoch_synchronizers: list[Callable[[Iterable["Seed"]], None]] = []


def derive(*words: int) -> int:
    """A 64-bit key that depends on every word and on their order."""
    key = 0
    for word in words:
        key = _native.hash64(key, word & _UINT64)
    return key


def uniform(key: int, first_step: int, count: int) -> Array:
    """Numbers in [0, 1), one for each step."""
    return _native.draws(key, first_step, count, 2**53) / 2**53


class Draw(NamedTuple):
    """What one iterator uses of a `Seed`."""

    value: int
    epoch: int


class _Building(threading.local):
    inner = False  # This thread is building a dataset inside a pipeline's function.
    # While a function runs on this thread: a key, the positions of its rows, the results so far,
    # and how many seeds each row has made. A plain tuple, since it is set for every block.
    call: tuple[int, Sequence[int] | Indices, Sized, dict[int, int]] | None = None

    seeded_rows: ClassVar[int] = 0  # On all threads. Only whether it has grown matters.

    def value_for_row(self) -> int | None:
        """For an operator without a seed that a pipeline's function is building."""
        if self.call is None:
            return None
        key, positions, results, made = self.call
        row, _Building.seeded_rows = len(results), _Building.seeded_rows + 1
        made[row] = made.get(row, 0) + 1
        return derive(key, int(positions[row]), made[row])


building = _Building()
_default_values: Iterator[int] | None = None
program_seed = 0  # From `set_seed`.


def set_seed(seed: int | None) -> None:
    """Fix the seeds that random operators without one draw, if they are built from now on.

    A program that builds the same operators in the same order then gets the same elements, in any
    process. None makes them unpredictable again.
    """
    global _default_values, program_seed
    given = checks.seed("seed", seed)
    program_seed = given or 0
    _default_values = None if given is None else map(partial(derive, given), itertools.count())


class Seed:
    """The randomness of one node, shared by every dataset derived from it. It counts the epochs."""

    def __init__(self, given: int | None, *, varies: bool = True, implicit: bool = False) -> None:
        self.given = given
        self.implicit = implicit  # Only there in case a function returns a random dataset.
        self.varies = varies  # From one epoch or repetition to the next.
        self.is_agreed = False  # See `agree_on`.
        self.is_stored = False  # See `keep_for`.
        for_row = building.value_for_row() if given is None else None
        # How many inner datasets get built depends on timing, and their seeds are derived anyway.
        if given is None and not building.inner:
            given = next(_default_values) if for_row is None and _default_values else for_row
        self.is_chosen = given is not None  # So it is the same in every process.
        self.chosen = given  # Also by `set_seed`. Unlike `value`, no state changes it.
        given = for_row if given is None else given
        self.value = int.from_bytes(os.urandom(8)) if given is None else given & _UINT64
        self.next_epochs: dict[str, int] = {}  # For each rank; see `run.epochs`.

    def with_value(self, value: int) -> "Seed":
        """A seed that counts its epochs together with this one."""
        twin = copy.copy(self)
        twin.value, twin.is_chosen = value, True
        return twin

    def __str__(self) -> str:
        return f"seed={self.given}" + ("" if self.varies else ", fixed")


def agree_on(seeds: Sequence[Seed], operator: str) -> None:
    """Give the seeds that nobody chose the values that they get in every other process.

    They change in place, so that all datasets that share one, such as the `take` and the `skip` of
    a fixed order, still do.
    """
    for number, seed in enumerate(seeds):
        if seed.is_chosen:
            continue
        if not seed.varies and any(seed.next_epochs.values()):
            raise ValueError(
                f"{operator} needs the same order in every process, but a fixed order without a "
                f"seed has been read already; give it a seed, or call {operator} before reading"
            )
        seed.value = derive(*b"agreed", number)
        seed.is_chosen = seed.is_agreed = True


def keep_for(seeds: Sequence[Seed], path: str) -> None:
    """Give the seeds that nobody chose the values that they get whenever `path` is made.

    A state may outlast the file, and a `skip` must have the order of a `take` that an earlier run
    stored. Unlike after `agree_on`, another path gets other values, and ranks have yet to agree.
    """
    for number, seed in enumerate(seeds):
        if not (seed.is_chosen or seed.is_stored):
            seed.is_stored = True
            if seed.varies or not any(seed.next_epochs.values()):
                seed.value = derive(*os.fsencode(path), number)


def _synchronize(seeds: Iterable[Seed]) -> None:
    for synchronize in epoch_synchronizers:
        synchronize(seeds)


def _renew_lock() -> None:
    """The thread that held it does not exist in a forked child."""
    global _epoch_lock
    _epoch_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _next_draws(seeds: Sequence[Seed], counter: str) -> dict[Seed, Draw]:
    return {seed: Draw(seed.value, seed.next_epochs.get(counter, 0)) for seed in seeds}


def peek_epochs(seeds: Sequence[Seed], counter: str = "") -> dict[Seed, Draw]:
    _synchronize(seeds)
    return _next_draws(seeds, counter)


def claim_epochs(seeds: Sequence[Seed], counter: str, draws: dict[Seed, Draw]) -> None:
    """Use up the epochs in `draws`. If it is empty, it is first filled with the next ones."""
    _synchronize(seeds)
    with _epoch_lock:
        if not draws:  # Before the counts move, or Ctrl-C could make the caller skip an epoch.
            draws |= _next_draws(seeds, counter)
        for seed, draw in draws.items():
            seed.next_epochs[counter] = max(seed.next_epochs.get(counter, 0), draw.epoch + 1)
    _synchronize(seeds)


def rewind_epochs(draws: dict[Seed, Draw], counter: str, *, used: bool) -> None:
    """Put the seeds back to where they stood when `draws` were saved."""
    _synchronize(draws)  # Or the workers' later epochs would undo this.
    with _epoch_lock:
        for seed, draw in draws.items():
            seed.value, seed.next_epochs[counter] = draw.value, draw.epoch + used
    _synchronize(draws)


class Permutation:
    """A random permutation of `range(size)`, in memory that does not grow with `size`.

    Small ones come from a table, because a Feistel network over a few bits is not uniform.
    """

    def __init__(self, key: int, size: int) -> None:
        self._key, self._size = key, size
        self._table: Indices | None = None

    def __call__(self, positions: Indices) -> Indices:
        if self._size > _LARGEST_TABLE:
            return _native.feistel(self._key, self._size, positions)
        if self._table is None:
            self._table = _native.fisher_yates(self._key, self._size)
        return self._table.take(positions)
