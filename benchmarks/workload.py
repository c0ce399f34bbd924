"""What a workload is made of: contenders that take measurements, and targets that judge them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

DATA_FOLDER = Path(__file__).parent / ".data"
HEADRACE = "headrace"


class WrongResultError(Exception):
    """A contender did not do the workload's work, so its figure would mean nothing."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise WrongResultError(problem)


def cached_file(name: str, write: Callable[[Path], None]) -> Path:
    """Return a generated data file, writing it on first use. Rename it when its content changes."""
    path = DATA_FOLDER / name
    if not path.exists():
        DATA_FOLDER.mkdir(exist_ok=True)
        partial = path.with_name(f"partial-{name}")
        write(partial)
        partial.replace(path)
    return path


@dataclass(frozen=True)
class Metric:
    unit: str
    decimals: int = 0

    def format(self, value: float) -> str:
        return f"{value:,.{self.decimals}f} {self.unit}"


ROWS_PER_SECOND = Metric("rows/s")
SECONDS = Metric("s", decimals=3)
ADDED_MEBIBYTES = Metric("MiB added", decimals=1)
PEAK_MEBIBYTES = Metric("MiB", decimals=1)
BYTES = Metric("bytes")

Measurement = Mapping[Metric, float]


@dataclass(frozen=True)
class Contender:
    """One way to do the work with one system.

    `measure` runs in a process that holds only this system's contenders, and imports the system
    itself. Targets pick their peers by `group`.
    """

    system: str
    form: str
    measure: Callable[[], Measurement]
    group: str = ""


Medians = Mapping[Contender, Measurement]


@dataclass(frozen=True)
class Verdict:
    """One row of the results. `met` is None for a figure that has no target."""

    subject: str
    headrace: str
    beside: str
    measured: str
    target: str
    met: bool | None

    @property
    def outcome(self) -> str:
        return {True: "met", False: "missed", None: ""}[self.met]


class Target(Protocol):
    def judge(self, medians: Medians) -> Verdict: ...


def first_form(medians: Medians, system: str) -> Measurement:
    """headrace is judged in the first form listed, the plainest, and not in its luckiest."""
    return next(figures for contender, figures in medians.items() if contender.system == system)


@dataclass(frozen=True)
class Speedup:
    """headrace is at least `factor` times as fast as the fastest contender in `group`.

    With no `factor`, the ratio is only reported.
    """

    factor: float | None
    group: str
    metric: Metric = ROWS_PER_SECOND

    def judge(self, medians: Medians) -> Verdict:
        peers = (contender for contender in medians if contender.group == self.group)
        fastest = max(peers, key=lambda peer: medians[peer][self.metric])
        ours, theirs = first_form(medians, HEADRACE)[self.metric], medians[fastest][self.metric]
        ratio = ours / theirs
        return Verdict(
            subject=self.group,
            headrace=self.metric.format(ours),
            beside=f"{fastest.system} {self.metric.format(theirs)}",
            measured=f"{ratio:.2f}x",
            target="" if self.factor is None else f">= {self.factor:g}x",
            met=None if self.factor is None else ratio >= self.factor,
        )


@dataclass(frozen=True)
class Growth:
    """`large` costs at most `most` times what `small` costs."""

    subject: str
    metric: Metric
    small: Contender
    large: Contender
    most: float

    def judge(self, medians: Medians) -> Verdict:
        small, large = medians[self.small][self.metric], medians[self.large][self.metric]
        return Verdict(
            subject=f"{self.subject}, {self.large.form}",
            headrace=self.metric.format(large),
            beside=f"{self.small.form}: {self.metric.format(small)}",
            measured=f"{large / small:.2f}x",
            target=f"<= {self.most:g}x",
            met=large / small <= self.most,
        )


@dataclass(frozen=True)
class Limit:
    """headrace costs at most `most`, beyond what the system `baseline` costs if one is named."""

    subject: str
    metric: Metric
    most: float
    baseline: str | None = None

    def judge(self, medians: Medians) -> Verdict:
        cost = ours = first_form(medians, HEADRACE)[self.metric]
        if self.baseline is not None:
            cost -= first_form(medians, self.baseline)[self.metric]
        return Verdict(
            subject=self.subject,
            headrace=self.metric.format(ours),
            beside="; ".join(
                f"{contender.system} {self.metric.format(figures[self.metric])}"
                for contender, figures in medians.items()
                if contender.system != HEADRACE
            ),
            measured=self.metric.format(cost),
            target=f"<= {self.metric.format(self.most)}",
            met=cost <= self.most,
        )


@dataclass(frozen=True)
class Workload:
    description: str
    contenders: Sequence[Contender]
    targets: Sequence[Target]

    @property
    def systems(self) -> list[str]:
        return list(dict.fromkeys(contender.system for contender in self.contenders))

    def contenders_of(self, system: str) -> list[Contender]:
        return [contender for contender in self.contenders if contender.system == system]
