"""A written plan as a tree of digests, and as the list `operators` of a state."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from headrace._core.plan.node import Node
from headrace._core.plan.random import Seed
from headrace._core.state.fingerprint import digest, line_of
from headrace._core.state.mixtures import StageDigests, stages_of, timetable_of

OPERATORS_IN_WORDS = 20
_MOST_CHARACTERS = 100
_MOST_ENTRIES = 4096  # In a larger plan, the deepest operators share the digest of one above them.


@runtime_checkable
class Resizable(Protocol):
    """A node whose batch size, row length or number of files may change at a restart."""

    @property
    def size(self) -> int: ...

    def with_size(self, size: int) -> Node: ...


def in_words(line: str) -> str:
    line = line.encode("ascii", "backslashreplace").decode()
    if len(line) <= _MOST_CHARACTERS:
        return line
    return f"{line[: _MOST_CHARACTERS - 14]}... #{digest(line)[:8]})"


def labels_of(node: Node, line: str) -> tuple[str, str]:
    size = f"{node.size}, " if isinstance(node, Resizable) else ""
    return in_words(line), f"{node.operator}({size}#{digest(line)[:8]})"


class Branch:
    """An operator of this plan, and all that feeds it."""

    def __init__(self, node: Node, line: str, inputs: list[Branch], number: int) -> None:
        self.node, self.line, self.inputs = node, line, inputs
        self.number = number  # Inputs come first.
        self.size: int = 1 + sum(branch.size for branch in inputs)
        self.seeds = node.seeds
        self.timetable = timetable_of(node)
        self.mixes: bool = bool(self.timetable) or any(branch.mixes for branch in inputs)

    @property
    def contents(self) -> str:
        """See `state.contents`. Only sources in memory have any."""
        return getattr(self.node, "contents", "")

    @property
    def own_seeds(self) -> list[Seed]:
        below = {seed for branch in self.inputs for seed in branch.seeds}
        return [seed for seed in self.seeds if seed not in below]

    @property
    def labels(self) -> tuple[str, str]:
        """Either stands for the operator and its arguments: one in words, and one digested."""
        return labels_of(self.node, self.line)

    @property
    def folded_label(self) -> str:
        """It stands for the inputs too."""
        below = " ".join(branch.folded_label for branch in self.inputs)
        return f"{self.node.operator}(#{digest(f'{self.line} {below}')[:8]})"


class Tree:
    def __init__(self, plan: Node) -> None:
        self.seeds = {seed: number for number, seed in enumerate(plan.seeds)}
        self.branches: list[Branch] = []
        line = functools.cache(line_of)
        waiting: list[Branch] = []  # Those that are the input of none so far.
        for node in plan.walk():  # Not by `inputs`, which a plan that runs elsewhere lacks.
            if not node.in_fingerprint:
                waiting[-1].seeds = node.seeds
                continue
            first = len(waiting) - len(node.inputs)
            waiting[first:] = [Branch(node, line(node), waiting[first:], len(self.branches))]
            self.branches.append(waiting[-1])
        self.top = self.branches[-1]
        self.mixtures = [branch.node for branch in self.branches if branch.timetable]

    def numbers(self, seeds: Iterable[Seed]) -> list[int]:
        return [self.seeds[seed] for seed in seeds if seed in self.seeds]

    def entries(self) -> list[list[Any]]:
        """What `Saved.of` reads."""
        level, room, depth = [self.top], _MOST_ENTRIES - 1, 0
        while (level := [b for above in level for b in above.inputs]) and len(level) <= room:
            room, depth = room - len(level), depth + 1
        return list(self._entries(self.top, depth))

    def _entries(self, branch: Branch, depth: int) -> Iterator[list[Any]]:
        if depth <= 0 and branch.inputs and not branch.mixes:
            yield [branch.folded_label, -branch.size, self.numbers(branch.seeds)]
            return
        for source in branch.inputs:
            yield from self._entries(source, depth - 1)
        labels, seeds = branch.labels, self.numbers(branch.own_seeds)
        label = labels[0] if branch.number < OPERATORS_IN_WORDS else min(labels, key=len)
        if isinstance(branch.node, Resizable) and len(branch.line) > _MOST_CHARACTERS:
            label = labels[1]  # The words may be cut short before they give the size.
        if timetable := branch.timetable:
            yield [label, len(branch.inputs), seeds, stages_of(timetable), timetable.inputs]
        else:
            yield [label, len(branch.inputs), seeds][: 3 if seeds else 2]


class SavedMixture(NamedTuple):
    number: int  # Among the mixtures.
    stages: StageDigests
    inputs: Sequence[Sequence[Any]]  # The name of each, and the first row that may come from it.


class Saved(NamedTuple):
    """A `Branch` of the plan that a state was saved with."""

    label: str
    inputs: list[Saved]
    number: int
    is_folded: bool
    seeds: Sequence[int] = ()
    mixture: SavedMixture | None = None

    @staticmethod
    def of(entries: Iterable[Sequence[Any]]) -> Saved:
        waiting: list[Saved] = []
        number, mixtures = -1, itertools.count()
        for label, count, *rest in entries:
            first, number = len(waiting) - max(count, 0), number + max(-count, 1)
            mixture = SavedMixture(next(mixtures), *rest[1:]) if rest[1:] else None
            seeds = rest[0] if rest else ()
            waiting[first:] = [Saved(label, waiting[first:], number, count < 0, seeds, mixture)]
        return waiting[-1]

    @property
    def operator(self) -> str:
        return self.label.partition("(")[0]
