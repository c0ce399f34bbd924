"""Whether a state fits a plan, and what in the one stands for what in the other."""

from collections.abc import Mapping
from typing import NamedTuple

from headrace._core.data.errors import CheckpointError
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.plan.random import Seed
from headrace._core.state.mixtures import Usage, other_input, stages_of
from headrace._core.state.tree import Branch, Saved, Tree


class Change(NamedTuple):
    """How `strict=False` lets an operator differ from the saved pipeline."""

    added: bool = False  # It is new. Otherwise it has other arguments.
    only_last: bool = False
    takes_over: bool = False  # Its cursor gets a `TakeOver`, and acts as before up to that place.


CHANGES = {
    "ignore_errors": Change(added=True, takes_over=True),
    "take": Change(only_last=True),
}
# f(f(a, b), c) has the elements of f(a, b, c), so either loads the other's state.
ASSOCIATIVE = "concatenate"


class Fit:
    def __init__(self) -> None:
        self.seeds: dict[Seed, int] = {}  # Their numbers in the saved plan.
        self.nodes: dict[int, Node] = {}  # By their numbers in the saved plan.
        self.reached: dict[Identity, int] = {}
        self.taking_over: list[Node] = []
        self.keeps_bookmarks = True

    def add(self, other: "Fit") -> None:
        self.seeds |= other.seeds
        self.nodes |= other.nodes
        self.reached |= other.reached
        self.taking_over += other.taking_over
        self.keeps_bookmarks &= other.keeps_bookmarks


def other_pipeline(difference: object) -> CheckpointError:
    return CheckpointError(
        f"the state belongs to another pipeline: {difference}; build the same pipeline over the "
        "same data"
    )


def other_seeds(saved: int, now: int) -> CheckpointError:
    return CheckpointError(
        f"the state has {saved} random operators and this pipeline {now}; a dataset that was used "
        "twice must be the same object in both places"
    )


class _Difference(Exception):
    """Says which operator differs."""


class Comparison:
    def __init__(
        self, tree: Tree, usage: Usage, contents: Mapping[str, str], *, strict: bool
    ) -> None:
        self._contents = contents if strict else {}
        self._tree, self._usage, self._strict = tree, usage, strict
        self._plan_seeds = list(tree.seeds)
        self._pairs: list[tuple[int, int]] = []  # The numbers of a seed, here and in the state.

    def fit(self, saved: Saved, seed_count: int) -> Fit:
        fit = Fit()
        try:
            self._match(saved, self._tree.top, fit, is_last=True)
        except _Difference as difference:
            raise other_pipeline(difference) from None
        pairs = set(self._pairs)
        if not len(pairs) == len({now for now, _ in pairs}) == len({old for _, old in pairs}):
            raise other_seeds(seed_count, len(self._plan_seeds))
        fit.seeds = {self._plan_seeds[now]: old for now, old in pairs}
        return fit

    def _match(self, saved: Saved, now: Branch, fit: Fit, *, is_last: bool = False) -> None:
        if saved.is_folded and saved.label == now.folded_label:
            self._pair(saved, now, fit)
        elif saved.mixture and now.timetable:
            self._pair(saved, now, fit)
            self._match_mixture(saved, now, fit)
        elif not saved.is_folded and saved.label in now.labels:
            self._pair(saved, now, fit)
            self._match_inputs(saved, now, fit)
        elif change := self._allowed_change(saved, now, is_last=is_last):
            fit.taking_over += [now.node] * change.takes_over
            if change.added:
                self._match(saved, now.inputs[0], fit, is_last=is_last)
            else:
                self._pair(saved, now, fit)
                self._match_inputs(saved, now, fit)
        elif saved.is_folded and saved.operator == now.node.operator:
            raise _Difference(f"they differ in {_named(now)}, or in what feeds it")
        else:
            raise _Difference(f"it has {saved.label} where this pipeline has {_named(now)}")

    def _allowed_change(self, saved: Saved, now: Branch, *, is_last: bool) -> Change | None:
        change = None if self._strict else CHANGES.get(now.node.operator)
        if change is None or (change.only_last and not is_last):
            return None
        if not change.added and (saved.is_folded or saved.operator != now.node.operator):
            return None
        # A take-over has one place, so it cannot serve an operator that runs twice.
        uses = sum(branch.node.identity is now.node.identity for branch in self._tree.branches)
        return None if change.takes_over and uses > 1 else change

    def _pair(self, saved: Saved, now: Branch, fit: Fit) -> None:
        seeds = self._tree.numbers(now.seeds if saved.is_folded else now.own_seeds)
        if len(seeds) != len(saved.seeds):
            raise _Difference(f"{_named(now)} has {len(seeds)} seeds, and had {len(saved.seeds)}")
        self._pairs += zip(seeds, saved.seeds, strict=True)
        for back in range(now.size if saved.is_folded else 1):
            branch = self._tree.branches[now.number - back]
            before = self._contents.get(str(saved.number - back))
            if before and branch.contents not in ("", before):
                raise _Difference(
                    f"{_named(branch)} has other rows, or another order (sort a list of paths; "
                    "strict=False goes on by position all the same)"
                )
            fit.nodes[saved.number - back] = branch.node

    def _match_inputs(self, saved: Saved, now: Branch, fit: Fit) -> None:
        before, after = saved.inputs, now.inputs
        while saved.operator == ASSOCIATIVE and len(before) != len(after):
            fit.keeps_bookmarks = False  # They nest in another way.
            if len(before) < len(after) and before[0].operator == ASSOCIATIVE and before[0].inputs:
                before = before[0].inputs + before[1:]
            elif len(after) < len(before) and after[0].node.operator == ASSOCIATIVE:
                after = after[0].inputs + after[1:]
            else:
                break
        if len(before) != len(after):
            raise _Difference(f"{_named(now)} has {len(after)} inputs, and had {len(before)}")
        for old, new in zip(before, after, strict=True):
            self._match(old, new, fit)

    def _match_mixture(self, saved: Saved, now: Branch, fit: Fit) -> None:
        assert saved.mixture and now.timetable
        (number, stages, inputs), node, usage = saved.mixture, now.node, self._usage
        usage.check_stages(node, number, stages, stages_of(now.timetable))
        fit.reached[node.identity] = usage.reached[number]
        names = [name for name, _ in now.timetable.inputs]
        by_name = dict(zip(names, now.inputs, strict=True))
        for (name, first_row), old in zip(inputs, saved.inputs, strict=True):
            if name not in by_name:  # The stages show that it has given no row.
                continue
            inner, known_pairs = Fit(), len(self._pairs)
            try:
                self._match(old, by_name[name], inner)
            except _Difference as difference:
                if first_row < usage.rows(node, number):
                    raise other_input(node, name, str(difference)) from None
                del self._pairs[known_pairs:]
            else:
                fit.add(inner)


def _named(branch: Branch) -> str:
    return f"{branch.labels[0]} (operator {branch.number + 1})"
