"""Loading a state into a pipeline whose mixtures have other stages or other inputs.

An outline is a plan cut at its mixtures. Each piece has a digest of its own, so that pieces can be
compared one by one, and an input can be added without a change to the others.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from headrace._core.data.errors import CheckpointError
from headrace._core.plan.facts import MAX_POSITION
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.plan.random import Seed


class Mixture(NamedTuple):
    number: int  # Among all of the plan's mixtures.
    stages: list[list[Any]]  # The first row of each, and a digest.
    inputs: dict[str, tuple[int, "Outline"]]  # By name, with the first row that may come from it.


class Outline(NamedTuple):
    digest: str
    last: str  # The last operator, if `strict=False` lets it change.
    seeds: list[int]  # Their numbers among the plan's.
    mixtures: list[Mixture]

    @staticmethod
    def from_json(fields: Any) -> "Outline":
        mixtures = [
            Mixture(number, stages, {k: (v[0], Outline.from_json(v[1])) for k, v in inputs.items()})
            for number, stages, inputs in fields[3]
        ]
        return Outline(fields[0], fields[1], fields[2], mixtures)


def outline_of(
    plan: Node, line: Callable[[Node], str], digest: Callable[[str], str]
) -> tuple[Outline, list[Node]]:
    """The outline, and the plan's mixtures by number."""
    seeds = {seed: number for number, seed in enumerate(plan.seeds)}
    numbered: list[Node] = []

    def mixture(node: Node) -> Mixture:
        assert node.timetable
        number, (stages, names, _) = len(numbered), node.timetable
        numbered.append(node)
        inputs = {k: (row, piece(n)) for (k, row), n in zip(names, node.inputs, strict=True)}
        return Mixture(number, [[row, digest(text)] for row, text in stages], inputs)

    def piece(top: Node) -> Outline:
        nodes = [node for node in _down_to_mixtures(top) if node.in_fingerprint]
        lines = [n.operator if n.timetable else f"{len(n.inputs)} {line(n)}" for n in nodes]
        last = lines.pop() if top is plan and nodes[-1].may_change_if_last else ""
        mixtures = [node for node in nodes if node.timetable]
        theirs = {seed for node in mixtures for seed in node.seeds}
        own = [seeds[seed] for seed in top.seeds if seed not in theirs]
        return Outline(digest("\n".join(lines)), last, own, list(map(mixture, mixtures)))

    return piece(plan), numbered


def _down_to_mixtures(node: Node) -> Iterator[Node]:
    if not node.inputs:
        yield from node.walk()
        return
    for source in () if node.timetable else node.inputs:
        yield from _down_to_mixtures(source)
    yield node


def _foreseen_places(plan: Node, position: int) -> dict[Identity, int | None]:
    """How many rows of each mixture decide the first `position` elements; None if that depends on
    the data. Unlike what a run has noted, it counts no row that was only read ahead.
    """
    places: dict[Identity, int | None] = {}

    def visit(node: Node, rows: int | None) -> None:
        if timetable := node.timetable:
            whole = rows and timetable.share.locate(rows - 1) + 1
            known = places.get(node.identity, 0)
            places[node.identity] = None if whole is None or known is None else max(whole, known)
        needed = rows and node.input_rows(rows)
        for source in node.running_inputs:
            # Such a node may go by the length of its input, which a new stage changes.
            counts = node.input_rows(1) is None and node.needs_whole_input and source.length
            visit(source, MAX_POSITION if counts or node.input_rows(1) == MAX_POSITION else needed)

    visit(plan, position)
    return places


class Match(NamedTuple):
    seeds: dict[Seed, int]  # Their numbers in the saved plan.
    reached: dict[Identity, int]


class Comparison:
    """Of a saved outline with that of a plan, up to the saved place."""

    def __init__(self, plan: Node, mixtures: list[Node], position: int, reached: list[int]) -> None:
        self._seeds, self._mixtures, self._reached = plan.seeds, mixtures, reached
        self._foreseen: Mapping[Identity, int | None] = (
            _foreseen_places(plan, position) if position else {}
        )

    def match(self, saved: Outline, now: Outline) -> Match | None:
        """None if the two differ outside their mixtures."""
        if saved.digest != now.digest or len(saved.seeds) != len(now.seeds):
            return None
        found = Match({self._seeds[n]: k for n, k in zip(now.seeds, saved.seeds, strict=True)}, {})
        for before, after in zip(saved.mixtures, now.mixtures, strict=True):
            self._match_mixture(before, after, found)
        return found

    def _match_mixture(self, saved: Mixture, now: Mixture, found: Match) -> None:
        node = self._mixtures[now.number]
        foreseen = self._foreseen.get(node.identity, 0)
        place = self._reached[saved.number] if foreseen is None else foreseen
        found.reached[node.identity] = min(place, self._reached[saved.number])
        pairs = itertools.zip_longest(saved.stages, now.stages, fillvalue=[MAX_POSITION])
        change = next((min(a[0], b[0]) for a, b in pairs if a != b), None)
        if change is not None and change < place:
            raise CheckpointError(_too_early(node, change, place))
        for name in saved.inputs.keys() & now.inputs.keys():
            first_row, outline = saved.inputs[name]
            if inner := self.match(outline, now.inputs[name][1]):
                found.seeds.update(inner.seeds)
                found.reached.update(inner.reached)
            elif first_row < place:
                raise CheckpointError(
                    f"the state belongs to another pipeline: the input {name!r} of {node.title} "
                    "has other operators or files; keep it as it was, and bring in other data "
                    "under a new name, in a new stage"
                )


def _too_early(node: Node, change: int, place: int) -> str:
    start = f"{node.title} differs from the saved one from row {change} on"
    if place >= MAX_POSITION // 2:
        return f"{start}, and an operator after it depends on all of its rows; keep it as it was"
    return (
        f"{start}, but the state has used its rows up to {place - 1}; keep the seed and the saved "
        f"stages, and begin the new stage at row {place} or later"
    )
