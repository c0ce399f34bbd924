"""Where the random operations that keep a state get their numbers."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.data._native import hash64
from headrace._core.ops.mapping.generators import generator_at
from headrace._core.plan.random import derive


class RowDraws:
    """The randomness of one call of a pipeline's function.

    Args:
        keys: Gives those of the operator in this pass: with its seed, and without.
        position: That of the row.
    """

    __slots__ = ("_generator", "_keys", "_position", "_row_key", "_uses", "turn")

    def __init__(self, keys: Callable[[], tuple[int, ...]], position: int) -> None:
        self._keys, self._position = keys, position
        self._generator: np.random.Generator | None = None
        self._row_key = self._uses = 0
        self.turn = 0  # Counts the turns of `map_fn`, `while_loop` and their kin.

    def generator(self, seed: int | None) -> np.random.Generator:
        if seed is not None:
            return generator_at(derive(self._keys()[1], seed, self.turn), self._position)
        self._generator = self._generator or generator_at(self._keys()[0], self._position)
        return self._generator

    def new_seed(self, given: int | None = None) -> int:
        """63 random bits. It takes a tenth of the time of making a generator."""
        self._uses += 1
        if given is not None:
            key = hash64(derive(self._keys()[1], given), self._position)
        elif not (key := self._row_key):
            key = self._row_key = hash64(self._keys()[0], self._position)
        return hash64(key, self._uses) >> 1


class NoDraws(RowDraws):
    """For an operator that could not draw the same numbers again after a restore."""

    def __init__(self, operator: str) -> None:
        self._operator, self.turn = operator, 0

    def generator(self, seed: int | None = None) -> Any:
        raise ValueError(
            f"the functions given to {self._operator} cannot draw random numbers; draw them in a "
            "map before it, and pass them on in the element"
        )

    new_seed = generator  # type: ignore[assignment]


class Rehearsal(NoDraws):
    """For a call that is to stand for many rows, and so may neither draw nor have an effect."""


class _Row(threading.local):
    draws: RowDraws | None = None  # None outside a pipeline's function.


class _Process:
    seed: int | None = None  # That of `tf.random.set_seed`.
    generators: dict[int | None, np.random.Generator] = {}  # noqa: RUF012


row, process = _Row(), _Process()


def refuse_rehearsal() -> None:
    """Called by the operations whose effects TensorFlow has for every row."""
    if type(row.draws) is Rehearsal:
        raise ValueError("this operation has to run for each row")


def generator(seed: Any = None) -> np.random.Generator:
    """The generator of the row at hand, or the process's own outside a pipeline.

    Args:
        seed: An operation's `seed`. As in TensorFlow, operations with the same seed draw the same
            numbers for a row, which is how programs flip an image and its mask alike.
    """
    seed = None if seed is None else int(seed)
    if (draws := row.draws) is not None:
        return draws.generator(seed)
    if seed not in process.generators:
        given = [value for value in (process.seed, seed) if value is not None]
        process.generators[seed] = np.random.default_rng(derive(*given) if given else None)
    return process.generators[seed]
