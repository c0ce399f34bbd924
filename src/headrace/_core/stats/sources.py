"""The sources of a plan, by the names that statistics and origins give them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headrace._core.data import origins
from headrace._core.formats.origins import rows_before
from headrace._core.formats.reader import Reader
from headrace._core.ops.combining.nested import FlatMap
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.run.context import Context
from headrace._core.state.mixtures import timetable_of


class Origin(NamedTuple):
    """Where a row came from: a file's path or a source's name, and its number there, from 0."""

    source: str
    row: int


Origin.__module__ = "headrace"


def _lists_files(node: Node) -> bool:
    is_passed_on = len(node.inputs) == 1 and not node.facts.runs_user_code
    return node.operator == "list_files" or (is_passed_on and _lists_files(node.inputs[0]))


def _labelled(node: Node, label: str | None) -> Iterator[tuple[Node, str]]:
    """An input of `mix` goes by its name there."""
    reads_files = isinstance(node, Reader) or (
        isinstance(node, FlatMap) and _lists_files(node.source)
    )
    if reads_files or not node.inputs:
        yield node, label or node.name or node.operator
        return
    inputs = node.inputs[node.operator == "enumerate" :]  # Its counter holds no data.
    timetable = timetable_of(node)
    labels = [name for name, _ in timetable.inputs] if timetable else [label] * len(inputs)
    for source, own in zip(inputs, labels, strict=True):
        yield from _labelled(source, own)


def sources_of(plan: Node) -> dict[Identity, tuple[Node, str]]:
    """Sources of one name are numbered from the second on."""
    sources: dict[Identity, tuple[Node, str]] = {}
    counts: Counter[str] = Counter()
    for node, name in _labelled(plan, None):
        if node.identity not in sources:
            counts[name] += 1
            sources[node.identity] = node, name if counts[name] == 1 else f"{name} {counts[name]}"
    return sources


class Namer:
    """Turns a block's origins into paths and names."""

    def __init__(self, plan: Node) -> None:
        self._plan = plan
        self._sources: Mapping[Identity, tuple[Node, str]] = sources_of(plan)
        self._first_rows: dict[tuple[str, int], int] = {}

    def of_element(self, element: origins.Origins) -> list[Origin]:
        found = []
        for source, row in origins.rows_in(element, 0):
            if source.path is not None:
                found.append(Origin(str.__str__(source.path), self._first_row(source) + row))
            elif known := self._sources.get(source.owner):
                found.append(Origin(known[0].name or known[1], row))
        return found

    def _first_row(self, source: origins.RowSource) -> int:
        if source.first_row is not None:
            return source.first_row
        assert source.path is not None
        if (key := (source.path, source.start)) not in self._first_rows:
            reader, context = self._sources[source.owner][0], Context.start(self._plan.options, {})
            assert isinstance(reader, Reader)
            self._first_rows[key] = rows_before(reader.format, context, *key)
        return self._first_rows[key]
