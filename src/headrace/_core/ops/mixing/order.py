"""Which input gives each row of a mixture. States depend on this order: it must never change.

The inputs of a stage are the leaves of a binary tree. Of the first n rows that reach a fork,
floor(n * p + phase) go left, so every count is known at once and none is ever off by more than the
tree's depth. The rows of each stretch are then shuffled, so that no stride meets only one input.
"""

import bisect
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Array, Indices
from headrace._core.plan.facts import MAX_POSITION
from headrace._core.plan.random import derive

STRETCH_ROWS = 100  # Weights in whole percent are met exactly.
_LARGEST_DENOMINATOR = 2**30  # Keeps products within 64 bits.
_TABLE_CELLS = 1 << 18
_STRETCHES_AHEAD = 16


class Stage(NamedTuple):
    first_row: int
    names: tuple[str, ...]  # Of the inputs with a weight, sorted.
    forks: tuple[tuple[Fraction, ...], ...]  # For each level of the tree, the shares that go left.

    @staticmethod
    def of(first_row: int, weights: Mapping[str, float]) -> "Stage":
        names = tuple(sorted(name for name, weight in weights.items() if weight))
        level = [Fraction(weights[name]) for name in names]
        forks: list[tuple[Fraction, ...]] = []
        while len(level) > 1:
            lefts, rights = level[::2], [*level[1::2], Fraction(0)]
            level = [left + right for left, right in zip(lefts, rights, strict=False)]
            shares = (left / both for left, both in zip(lefts, level, strict=True))
            forks.insert(0, tuple(p.limit_denominator(_LARGEST_DENOMINATOR) for p in shares))
        return Stage(first_row, names, tuple(forks))

    def proportions(self) -> str:
        """The same text for all weights that give the same order."""
        shares = [Fraction(1)]
        for level in self.forks:
            shares = [s * side for s, p in zip(shares, level, strict=False) for side in (p, 1 - p)]
        return ", ".join(f"{name}: {s}" for name, s in zip(self.names, shares, strict=False))


def hashes(key: int, steps: Indices) -> Array:
    """`_native.hash64` of each step."""
    z = (steps.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


class _StageOrder:
    """Rows count from the stage's first, and inputs are numbered as in its `names`."""

    def __init__(self, stage: Stage, key: int) -> None:
        self._key, self._inputs = key, len(stage.names)
        self._forks = []
        for depth, level in enumerate(stage.forks):
            numerators, denominators = np.array([p.as_integer_ratio() for p in level]).T
            phases = _native.draws(derive(key, depth), 0, len(level), 2**62) % denominators
            self._forks.append((numerators, denominators, phases))

    def _counts(self, stretches: Indices) -> Indices:
        """For each stretch, how many rows every input has given before it."""
        counts = stretches[:, None] * STRETCH_ROWS
        for numerators, denominators, phases in self._forks:
            counts = counts[:, : len(phases)]
            whole, rest = np.divmod(counts, denominators)
            left = whole * numerators + (rest * numerators + phases) // denominators
            counts = np.stack([left, counts - left], axis=2).reshape(len(stretches), -1)
        return counts[:, : self._inputs]

    def table(self, stretches: Indices) -> tuple[Indices, Indices]:
        """For each row of each stretch, its input and its position there."""
        before = self._counts(stretches)
        sizes = (self._counts(stretches + 1) - before).ravel()
        inputs = np.repeat(np.arange(len(sizes)) % self._inputs, sizes)
        positions = np.repeat(before.ravel() - np.cumsum(sizes) + sizes, sizes)
        positions += np.arange(len(positions))
        rows = stretches[:, None] * STRETCH_ROWS + np.arange(STRETCH_ROWS)
        shuffle = np.argsort(hashes(self._key, rows), axis=1, kind="stable")
        owners = np.take_along_axis(inputs.reshape(rows.shape), shuffle, axis=1)
        within = np.empty_like(owners)  # Each input's rows stay in their order.
        by_owner = np.argsort(owners, axis=1, kind="stable")
        np.put_along_axis(within, by_owner, positions.reshape(rows.shape), axis=1)
        return owners, within

    def counts(self, rows: int) -> Indices:
        stretch, rest = np.array([rows // STRETCH_ROWS]), rows % STRETCH_ROWS
        counts: Indices = self._counts(stretch)[0]
        if rest:
            counts += np.bincount(self.table(stretch)[0][0, :rest], minlength=self._inputs)
        return counts

    def locate(self, rows: Indices) -> tuple[Indices, Indices]:
        most = max(1, _TABLE_CELLS // max(self._inputs, STRETCH_ROWS))
        stretches, which = np.unique(rows // STRETCH_ROWS, return_inverse=True)
        owners, within = np.empty_like(rows), np.empty_like(rows)
        for start in range(0, len(stretches), most):
            chosen = np.flatnonzero((which >= start) & (which < start + most))
            cells = which[chosen] - start, rows[chosen] % STRETCH_ROWS
            table = self.table(stretches[start : start + most])
            owners[chosen], within[chosen] = table[0][cells], table[1][cells]
        return owners, within


class MixOrder:
    """The order of all stages. Inputs are numbered as in `names`."""

    def __init__(self, names: Sequence[str], stages: Sequence[Stage], key: int) -> None:
        numbers = {name: number for number, name in enumerate(names)}
        self._firsts = [stage.first_row for stage in stages]
        self._orders = [_StageOrder(stage, derive(key, n)) for n, stage in enumerate(stages)]
        self._inputs = [np.array([numbers[name] for name in stage.names]) for stage in stages]
        self._before = [np.zeros(len(names), np.int64)]  # What each input gave in earlier stages.
        for number, first_row in enumerate(self._firsts[1:]):
            self._before.append(self._counts(number, first_row))

    def _counts(self, stage: int, rows: int) -> Indices:
        counts = self._before[stage].copy()
        counts[self._inputs[stage]] += self._orders[stage].counts(rows - self._firsts[stage])
        return counts

    def counts(self, rows: int) -> Indices:
        """How many of the first `rows` rows each input gives."""
        return self._counts(bisect.bisect_right(self._firsts, rows) - 1, rows)

    def locate(self, rows: Indices) -> tuple[Indices, Indices]:
        """Each row's input, and its position there."""
        stages = np.searchsorted(self._firsts, rows, "right") - 1
        owners, within = np.empty_like(rows), np.empty_like(rows)
        for stage in np.flatnonzero(np.bincount(stages)).tolist():
            chosen = stages == stage
            inputs, positions = self._orders[stage].locate(rows[chosen] - self._firsts[stage])
            owners[chosen] = inputs = self._inputs[stage][inputs]
            within[chosen] = positions + self._before[stage][inputs]
        return owners, within

    def length(self, lengths: Sequence[int]) -> int | None:
        """The first row that lies beyond its input's length; None if there is none."""
        limits = np.array([min(length, MAX_POSITION) for length in lengths])

        def is_beyond(stretch: int) -> bool:
            return bool((self.counts(stretch * STRETCH_ROWS) > limits).any())

        most = MAX_POSITION // STRETCH_ROWS
        if not is_beyond(most):
            return None
        bound = next(min(4**n, most) for n in range(32) if is_beyond(min(4**n, most)))
        stop = bisect.bisect_left(range(bound), True, key=is_beyond) * STRETCH_ROWS
        rows = np.arange(stop - STRETCH_ROWS, stop)
        owners, within = self.locate(rows)
        return int(rows[within >= limits[owners]][0])


class Lookahead:
    """`MixOrder.locate` for a reader that mostly asks for a few rows near the last ones."""

    def __init__(self, order: MixOrder) -> None:
        self._order, self._start = order, 0
        self._owners = self._within = np.empty(0, np.int64)

    def locate(self, rows: Indices) -> tuple[Indices, Indices]:
        first, last, span = int(rows.min()), int(rows.max()), _STRETCHES_AHEAD * STRETCH_ROWS
        if last - first >= span:
            return self._order.locate(rows)
        if not self._start <= first <= last < self._start + len(self._owners):
            self._start = first
            self._owners, self._within = self._order.locate(np.arange(first, first + 2 * span))
        return self._owners[rows - self._start], self._within[rows - self._start]
