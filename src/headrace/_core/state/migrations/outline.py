"""Loading a state of version 2 into a pipeline whose mixtures have other stages or inputs.

Its outline is the plan cut at its mixtures. A piece is `[digest, last take, seeds, mixtures]`, and
a mixture `[number, stages, {name: [first row, piece]}]`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from headrace._core.state.fingerprint import digest
from headrace._core.state.fitting import Fit
from headrace._core.state.mixtures import Usage, other_input, stages_of
from headrace._core.state.tree import Branch, Tree


def fit_by_outline(
    fields: Mapping[str, Any], tree: Tree, usage: Usage, *, strict: bool
) -> Fit | None:
    # Operators that take over go by their numbers, which an added input would shift.
    if "outline" not in fields or fields["take_overs"]:
        return None
    saved, last = fields["outline"][1], tree.top.node.operator == "take"
    if bool(saved) != last or (last and strict and saved != f"1 {tree.top.line}"):
        return None
    return _fit_piece(fields["outline"], tree.top, tree, usage)


def _down_to_mixtures(branch: Branch) -> Iterator[Branch]:
    for source in () if branch.timetable else branch.inputs:
        yield from _down_to_mixtures(source)
    yield branch


def _fit_piece(piece: Any, top: Branch, tree: Tree, usage: Usage) -> Fit | None:
    """None if the two differ outside their mixtures."""
    saved_digest, last, saved_seeds, saved_mixtures = piece
    branches = list(_down_to_mixtures(top))
    lines = [b.node.operator if b.timetable else f"{len(b.inputs)} {b.line}" for b in branches]
    mixtures = [branch for branch in branches if branch.timetable]
    theirs = {seed for branch in mixtures for seed in branch.seeds}
    seeds = [seed for seed in top.seeds if seed not in theirs]
    text = "\n".join(lines[:-1] if last else lines)
    if saved_digest != digest(text) or len(saved_seeds) != len(seeds):
        return None
    fit = Fit()
    fit.seeds = dict(zip(seeds, saved_seeds, strict=True))
    for (number, stages, inputs), mixture in zip(saved_mixtures, mixtures, strict=True):
        assert mixture.timetable
        usage.check_stages(mixture.node, number, stages, stages_of(mixture.timetable))
        fit.reached[mixture.node.identity] = usage.reached[number]
        for (name, _), source in zip(mixture.timetable.inputs, mixture.inputs, strict=True):
            if name not in inputs:
                continue
            if inner := _fit_piece(inputs[name][1], source, tree, usage):
                fit.add(inner)
            elif inputs[name][0] < usage.rows(mixture.node, number):
                raise other_input(mixture.node, name)
    return fit
