"""Whether a state fits a plan, and what in the one stands for what in the other.

`strict=False` lets these differ: an added `ignore_errors`, the count of a last `take`, and the size
of a `Resizable`. All but the `take` take over; see `run.take_overs`.
"""

import contextlib
import re
from collections.abc import Mapping

from headrace._core.data.errors import CheckpointError
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.plan.random import Seed
from headrace._core.state.fingerprint import line_of
from headrace._core.state.mixtures import Usage, other_input, stages_of
from headrace._core.state.tree import Branch, Resizable, Saved, Tree, labels_of

# f(f(a, b), c) has the elements of f(a, b, c), so either loads the other's state.
ASSOCIATIVE = "concatenate"


class Fit:
    def __init__(self) -> None:
        self.seeds: dict[Seed, int] = {}  # Their numbers in the saved plan.
        self.nodes: dict[int, Node] = {}  # By their numbers in the saved plan.
        self.reached: dict[Identity, int] = {}
        self.taking_over: dict[Node, int] = {}  # With its saved size; 0 if it has none.
        self.keeps_bookmarks = True

    def add(self, other: "Fit") -> None:
        self.seeds |= other.seeds
        self.nodes |= other.nodes
        self.reached |= other.reached
        self.taking_over |= other.taking_over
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


def saved_form(node: Node, label: str) -> Node | None:
    """`node` with the size that gives it a saved label, if there is one."""
    if not isinstance(node, Resizable) or not label.startswith(f"{node.operator}("):
        return None
    numbers = re.findall(r"(?<=\()\d+|(?<= and )\d+(?= more)", label)
    # Files are "a", "a, b" or "a and 2 more".
    for size in {1, 2, *(int(number) + more for number in numbers for more in (0, 1))} - {0}:
        with contextlib.suppress(ValueError):
            if label in labels_of(earlier := node.with_size(size), line_of(earlier)):
                return earlier
    return None


def size_of(node: Node) -> int:
    return node.size if isinstance(node, Resizable) else 0


def shuffles_all(node: Node, label: str, saved_rows: int) -> bool:
    """Whether it did so when it was saved, too. Its buffer then has no say in the order."""
    saved = re.fullmatch(r"shuffle\((\d+), (.*)", label)
    buffer, _, rest = line_of(node).removeprefix("shuffle(").partition(", ")
    if not saved or saved[2] != rest or node.operator != "shuffle":
        return False
    return int(saved[1]) >= saved_rows > 0 and int(buffer) >= node.inputs[0].cardinality > 0


def reorders_parts(node: Node, label: str, saved_files: int) -> bool:
    """Whether partitions would read the saved files in another order, with this above the list.

    They shuffle parts of files, which may outnumber even a buffer that holds all names. So the
    buffer must stay, or be the number of files both then and now.
    """
    if node.operator != "shuffle" or not saved_files:
        return False
    if vars(node)["buffer_size"] == node.inputs[0].cardinality:
        node = node.over(buffer_size=saved_files)
    return label not in labels_of(node, line_of(node))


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
        self._check_order_of_parts(saved, now)
        if saved.is_folded and saved.label == now.folded_label:
            self._pair(saved, now, fit)
        elif saved.mixture and now.timetable:
            self._pair(saved, now, fit)
            self._match_mixture(saved, now, fit)
        elif not saved.is_folded and saved.label in now.labels:
            self._pair(saved, now, fit)
            self._match_inputs(saved, now, fit)
        elif self._may_take_over(now) and now.node.operator == "ignore_errors":
            fit.taking_over[now.node] = 0
            self._match(saved, now.inputs[0], fit, is_last=is_last)
        elif not (self._strict or saved.is_folded) and self._may_differ(saved, now, fit, is_last):
            self._pair(saved, now, fit)
            self._match_inputs(saved, now, fit)
        elif saved.is_folded and saved.operator == now.node.operator:
            raise _Difference(f"they differ in {_named(now)}, or in what feeds it")
        else:
            advice = ""
            if self._strict and saved_form(now.node, saved.label):
                advice = " (strict=False goes on with the change)"
            elif not self._strict and saved.operator == now.node.operator == "list_files":
                advice = " (files can be added only if their names sort after the last one's)"
            raise _Difference(f"it has {saved.label} where this pipeline has {_named(now)}{advice}")

    def _check_order_of_parts(self, saved: Saved, now: Branch) -> None:
        if self._strict or not self._tree.top.node.facts.partitions:
            return
        if len(saved.inputs) == len(now.inputs) == 1 and not now.inputs[0].inputs:
            files = saved_form(now.inputs[0].node, saved.inputs[0].label)
            if files and reorders_parts(now.node, saved.label, size_of(files)):
                raise _Difference(
                    f"it has {saved.label} where this pipeline has {_named(now)} (under "
                    "partitions, files can be added only if that buffer is the number of files "
                    "both times, or stays another number)"
                )

    def _may_take_over(self, now: Branch) -> bool:
        # A take-over has one place, so it cannot serve an operator that runs twice.
        uses = sum(branch.node.identity is now.node.identity for branch in self._tree.branches)
        return not self._strict and uses == 1

    def _may_differ(self, saved: Saved, now: Branch, fit: Fit, is_last: bool) -> bool:
        if saved.operator == now.node.operator == "take":
            return is_last
        if self._may_take_over(now) and (earlier := saved_form(now.node, saved.label)):
            fit.taking_over[now.node] = size_of(earlier)
            self._usage.distrust_positions()
            return True
        if len(saved.inputs) == len(now.inputs) == 1 and not now.inputs[0].inputs:
            files = saved_form(now.inputs[0].node, saved.inputs[0].label)
            return bool(files and shuffles_all(now.node, saved.label, size_of(files)))
        return False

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
