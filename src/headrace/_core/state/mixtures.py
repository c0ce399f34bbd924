"""How far a state has used each mixture. Beyond that, stages and inputs may change."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

from headrace._core.data.errors import CheckpointError
from headrace._core.plan.facts import MAX_POSITION
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node, Timetable
from headrace._core.state.fingerprint import digest

StageDigests: TypeAlias = Sequence[Sequence[Any]]  # The first row of each, and a digest.


def timetable_of(node: Node) -> Timetable | None:
    return getattr(node, "timetable", None)


def stages_of(timetable: Timetable) -> StageDigests:
    return [[row, digest(text)] for row, text in timetable.stages]


class Usage:
    """`reached` is what the saved run has noted of each of its mixtures, with rows read ahead."""

    def __init__(self, lowered: Node, position: int, reached: Sequence[int]) -> None:
        self._lowered, self._position, self.reached = lowered, position, reached

    def distrust_positions(self) -> None:
        """Sizes have changed on the way, so a position no longer tells how many rows were used."""
        self._foreseen = {}

    def rows(self, mixture: Node, saved_number: int) -> int:
        """How many of its rows the delivered elements may depend on."""
        foreseen = self._foreseen.get(mixture.identity) if self._position else 0
        reached = self.reached[saved_number]
        return reached if foreseen is None or reached >= MAX_POSITION // 2 else foreseen

    def check_stages(
        self, mixture: Node, saved_number: int, saved: StageDigests, now: StageDigests
    ) -> None:
        pairs = itertools.zip_longest(saved, now, fillvalue=[MAX_POSITION])
        change = next((min(a[0], b[0]) for a, b in pairs if list(a) != list(b)), None)
        if change is None or change >= (used := self.rows(mixture, saved_number)):
            return
        start = f"{mixture.title} differs from the saved one from row {change} on"
        if used >= MAX_POSITION // 2:
            raise CheckpointError(
                f"{start}, and this epoch or an operator after it depends on all of its rows; keep "
                "it as it was"
            )
        raise CheckpointError(
            f"{start}, but the state has used its rows up to {used - 1}; keep the seed and the "
            f"saved stages, and begin the new stage at row {used} or later"
        )

    @cached_property
    def _foreseen(self) -> dict[Identity, int | None]:
        """None where it depends on the data."""
        places: dict[Identity, int | None] = {}

        def visit(node: Node, rows: int | None) -> None:
            if timetable := timetable_of(node):
                whole, known = rows and rows * timetable.turns.total, places.get(node.identity, 0)
                places[node.identity] = (
                    None if whole is None or known is None else max(whole, known)
                )
            needed, for_one = rows and node.input_rows(rows), node.input_rows(1)
            for source in node.inputs:
                # Such a node may go by the length of its input, which a new stage changes.
                counts = for_one is None and node.needs_whole_input and source.length
                visit(source, MAX_POSITION if counts or for_one == MAX_POSITION else needed)

        visit(self._lowered, self._position)
        return places


def other_input(mixture: Node, name: str, detail: str = "") -> CheckpointError:
    remedy = "; keep it as it was, and bring in other data under a new name, in a new stage"
    return CheckpointError(
        f"the state belongs to another pipeline: the input {name!r} of {mixture.title} has other "
        f"operators or files{detail and f' ({detail})'}{'' if 'strict=False' in detail else remedy}"
    )
