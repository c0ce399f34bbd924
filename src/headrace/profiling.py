"""`hr.profile`: where a pipeline spends its time and memory."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from headrace._core.data import checks
from headrace._core.data.host import host
from headrace._core.data.machine import format_bytes
from headrace._core.formats.nodes import ReadFiles
from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.combining.nested import Expansion
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.prefetch import Prefetch
from headrace._core.plan.node import Node
from headrace._core.plan.random import peek_epochs
from headrace._core.planner import explain
from headrace._core.planner.lowering import lower
from headrace._core.run.context import Context
from headrace._core.run.meter import Meter
from headrace._core.run.opening import open_cursor
from headrace.dataset import Dataset, plan_of

_HEADINGS = ("stage", "time", "share", "rows", "rows/s", "buffered", "note")
_CHEAP_ROW_SECONDS = 20e-6


@dataclass(frozen=True)
class Stage:
    """One operator. `seconds` leaves out its inputs, so `rows_per_second` is its own limit."""

    name: str
    seconds: float
    rows: int
    buffered_bytes: int  # At most, at any one time.
    note: str  # Such as whether its function is vectorised, and what AUTOTUNE chose.

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds > 0 else 0.0


@dataclass(frozen=True, repr=False)
class Profile:
    """The result of `profile`. It prints as a table, in a terminal and in a notebook.

    `steps` were run in `seconds`, the first in `first_step_seconds`. Each of `stages` has a `name`,
    `seconds`, `rows`, `rows_per_second`, `buffered_bytes` and a `note`. `bottleneck` is the slowest
    of them, and `advice` says what to try next.
    """

    __module__ = "headrace"
    stages: tuple[Stage, ...]
    steps: int
    seconds: float
    first_step_seconds: float
    bottleneck: Stage
    advice: str

    def __post_init__(self) -> None:
        def require(name: str, kind: str, holds: bool) -> None:
            if not holds:
                raise TypeError(
                    f"{name} must be {kind}, got {checks.brief(getattr(self, name))}; make a "
                    "Profile with hr.profile(dataset)"
                )

        stages = checks.sequence("stages", self.stages)
        require("stages", "a tuple of stages", all(isinstance(one, Stage) for one in stages))
        require("bottleneck", "a stage", isinstance(self.bottleneck, Stage))
        for name in ("seconds", "first_step_seconds"):
            require(name, "a float", isinstance(getattr(self, name), float))
        checks.integer("steps", self.steps, 0)
        checks.text("advice", self.advice)

    def _cells(self) -> list[tuple[str, ...]]:
        total = sum(stage.seconds for stage in self.stages) or 1.0
        return [
            (
                stage.name,
                _duration(stage.seconds),
                f"{stage.seconds / total:.0%}",
                f"{stage.rows:,}",
                f"{stage.rows_per_second:,.0f}" if stage.seconds else "",
                format_bytes(stage.buffered_bytes) if stage.buffered_bytes else "",
                stage.note,
            )
            for stage in self.stages
        ]

    def _findings(self) -> list[str]:
        return [
            f"{self.steps:,} steps in {_duration(self.seconds)} "
            f"({self.steps / (self.seconds or 1e-9):,.0f} a second); the first took "
            f"{_duration(self.first_step_seconds)}.",
            f"Bottleneck: {self.bottleneck.name}.",
            f"Try next: {self.advice}.",
        ]

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._cells()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map("{:{}{}}".format, row, "<>>>>><", widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", *self._findings()])

    def _repr_html_(self) -> str:
        from html import escape

        def line(tag: str, cells: tuple[str, ...]) -> str:
            sides = ["left", *["right"] * 5, "left"]
            return "".join(
                f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )

        rows = [line("th", _HEADINGS), *(line("td", cells) for cells in self._cells())]
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table>{table}</table><p>{'<br>'.join(map(escape, self._findings()))}</p>"

    def write(self, writer: Any, step: int = 0, tag: str = "profile") -> None:
        """Add the table as text, and its figures as scalars, to an `hr.summary.FileWriter`."""
        if not (hasattr(writer, "add_text") and hasattr(writer, "add_scalar")):
            raise TypeError(f"writer must be an hr.summary.FileWriter, got {checks.brief(writer)}")
        checks.text("tag", tag)
        # Indented, so that TensorBoard's Markdown keeps the columns.
        writer.add_text(tag, "".join(f"    {line}\n" for line in repr(self).splitlines()), step)
        for number, stage in enumerate(self.stages):
            name = f"{number}_{stage.name.partition('(')[0]}"
            for figure in ("seconds", "rows_per_second", "buffered_bytes"):
                writer.add_scalar(f"{tag}_{figure}/{name}", getattr(stage, figure), step)


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.2f} ms"


def profile(dataset: Dataset, steps: int = 100) -> Profile:
    """Run up to `steps` elements of the next epoch, without using it up, and measure each stage.

    An element that is an error is raised.
    """
    plan, steps = plan_of("dataset", dataset), checks.size("steps", steps)
    if plan.facts.endless and steps > 10**9:
        raise ValueError(f"steps must be at most 10**9 for an endless dataset, got {steps}")
    nodes = list(dict.fromkeys(plan.walk()))
    meters = Meter.for_operators(node.identity for node in nodes)
    start = time.perf_counter()
    done, first = 0, 0.0
    for _ in _elements(plan, meters, steps):
        done, first = done + 1, first or time.perf_counter() - start
    seconds = time.perf_counter() - start

    stages = {}
    for node in nodes:
        meter = meters.of(node.identity)
        assert meter
        # A prefetch only waits for the stages before it, whose time is already counted.
        waits = isinstance(node, Prefetch)
        note = f"waited {_duration(meter.seconds)}" if waits else ""
        notes = [node.remark(plan.options), _tuning(node, meter.most_buffered), note]
        note = "; ".join(filter(None, notes))
        own = 0.0 if waits else meter.seconds
        stages[node] = Stage(explain.label(node), own, meter.rows, meter.most_buffered, note)
    slowest = max(stages, key=lambda node: stages[node].seconds)
    advice = _advice(slowest, stages[slowest], nodes)
    return Profile(tuple(stages.values()), done, seconds, first, stages[slowest], advice)


def _elements(plan: Node, meters: Meter, steps: int) -> Iterator[None]:
    context = Context.start(plan.options, peek_epochs(plan.seeds))._replace(meter=meters)
    cursor = open_cursor(lower(plan), context)
    try:
        while cursor.position < steps and (block := cursor.next(1)):
            if block.errors:
                raise block.errors[0]
            yield
    finally:
        context.stop.request()
        cursor.close()


def _tuning(node: Node, buffered: int) -> str:
    if isinstance(node, Map) and node.tuning:
        workers = node.tuning.workers
        return f"AUTOTUNE chose {f'{workers} threads' if workers else 'to run inline'}"
    if isinstance(node, Prefetch) and node.buffer_size == checks.AUTOTUNE:
        return f"AUTOTUNE held up to {format_bytes(buffered)}"
    return ""


def _advice(node: Node, stage: Stage, nodes: list[Node]) -> str:
    later = [other for other in nodes if other is not node and node in other.walk()]
    is_cheap = stage.seconds < stage.rows * _CHEAP_ROW_SECONDS
    before_batch = any(isinstance(other, Batch) for other in later)
    if stage.note.startswith("vectorised"):
        pass  # The function already handles many rows a call.
    elif isinstance(node, Map):
        if node.tuning and node.tuning.workers:
            return "threads already help; cache() its results, or add machines with executor='ray'"
        if is_cheap and before_batch:
            return "put this function after batch, so that one call handles many rows"
        if not (node.calls or node.executor) and not is_cheap:
            return "give it num_parallel_calls=hr.AUTOTUNE"
        if not node.executor and not is_cheap and host().cores > 1:
            return "if it holds the GIL, give it executor='process'; or cache() its results"
        if not is_cheap:
            return "cache() its results if they repeat, or add workers with executor='ray'"
    elif isinstance(node, ReadFiles):
        return "cache() what it reads if that fits, or read several files with num_parallel_reads"
    elif isinstance(node, Expansion) and not node.schedule.parallel_calls:
        return "use interleave with num_parallel_calls, or return fewer and larger datasets"
    elif node.facts.runs_user_code and not node.inputs:
        return "let the source give only keys or paths, and load them in a parallel map"
    elif node.operator == "filter":
        return "filter before the costly steps, and cache() the rows that remain"
    if not any(isinstance(other, Batch) for other in nodes):
        return "batch the rows, which spreads the cost of each step over many"
    if not any(isinstance(other, Prefetch) for other in later):
        return "end the pipeline with prefetch(hr.AUTOTUNE), so that it overlaps training"
    return "this stage mostly moves data, so use smaller dtypes or larger batches"
