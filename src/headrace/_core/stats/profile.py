"""`Profile`, and how it is shown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace._core.data import checks
from headrace._core.data.errors import printable
from headrace._core.data.machine import format_bytes

_NEGLIGIBLE_WAIT = 0.02  # Of the run's time.
_HEADINGS = ("stage", "time", "share", "rows", "rows/s", "buffered", "note")


@dataclass(frozen=True)
class Timing:
    """One operator. `seconds` leaves out its inputs, so `rows_per_second` is its own limit."""

    name: str
    seconds: float
    rows: int
    buffered_bytes: int  # At most, at any one time.
    note: str  # Such as whether its function is vectorised, and what AUTOTUNE chose.

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds > 0 else 0.0


@dataclass(frozen=True)
class SourceCount:
    """What was read of one source, with the rows that are read ahead."""

    rows: int
    passes: float  # Where the source's length is unknown, only the finished ones.
    tokens: int  # That `pack` has taken.


@dataclass(frozen=True, repr=False)
class Profile:
    """What `stats` and `profile` give. It prints as a table, in a terminal and in a notebook.

    `steps` were delivered in `seconds`, the first in `first_step_seconds`, and the consumer has
    `waited` so many seconds for them. Each of `stages` has a `name`, `seconds`, `rows`,
    `rows_per_second`, `buffered_bytes` and a `note`. `bottleneck` is the slowest of them, and
    `advice` says what to try next. `sources` has the `rows`, `passes` and `tokens` of each source,
    by its name.
    """

    __module__ = "headrace"
    stages: tuple[Timing, ...]
    steps: int
    seconds: float
    first_step_seconds: float
    bottleneck: Timing
    advice: str
    waited: float = field(default=0.0, kw_only=True)
    sources: Mapping[str, SourceCount] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        def require(name: str, kind: str, holds: bool) -> None:
            if not holds:
                raise TypeError(
                    f"{name} must be {kind}, got {checks.brief(getattr(self, name))}; make a "
                    "Profile with hr.profile(dataset)"
                )

        stages = checks.sequence("stages", self.stages)
        require("stages", "a tuple of stages", all(isinstance(one, Timing) for one in stages))
        require("bottleneck", "a stage", isinstance(self.bottleneck, Timing))
        for name in ("seconds", "first_step_seconds", "waited"):
            require(name, "a float", isinstance(getattr(self, name), float))
        counts = self.sources.values() if isinstance(self.sources, Mapping) else [None]
        require("sources", "a dict of counts", all(isinstance(c, SourceCount) for c in counts))
        checks.integer("steps", self.steps, 0)
        checks.text("advice", self.advice)

    def _cells(self) -> list[tuple[str, ...]]:
        total = sum(stage.seconds for stage in self.stages) or 1.0
        return [
            (
                stage.name,
                duration(stage.seconds),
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
            *(
                f"Source {name}: {count.rows:,} rows, {count.passes:.2f} passes"
                + f", {count.tokens:,} tokens" * bool(count.tokens)
                + "."
                for name, count in self.sources.items()
            ),
            f"{self.steps:,} steps in {duration(self.seconds)} "
            f"({self.steps / (self.seconds or 1e-9):,.0f} a second); the first took "
            f"{duration(self.first_step_seconds)}. The consumer waited {duration(self.waited)}.",
            f"Bottleneck: {self.bottleneck.name}.",
            f"Try next: {self.advice}.",
        ]

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._cells()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map("{:{}{}}".format, row, "<>>>>><", widths)).rstrip() for row in rows]
        return "\n".join(map(printable, [*lines, "", *self._findings()]))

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
        writer.add_scalar(f"{tag}/waited", self.waited, step)
        for name, count in self.sources.items():
            for figure in ("rows", "passes", "tokens"):
                writer.add_scalar(f"{tag}_{figure}/{name}", getattr(count, figure), step)


def advice_if_idle(steps: int, seconds: float, waited: float) -> str | None:
    """A pipeline that its consumer hardly waits for has nothing to gain."""
    is_idle = steps and waited < _NEGLIGIBLE_WAIT * seconds
    return "nothing, since the consumer hardly waits" if is_idle else None


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.2f} ms"
