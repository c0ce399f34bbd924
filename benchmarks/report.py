"""Results as tables and as JSON, with the machine that they came from."""

import os
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.peers import CORES
from benchmarks.rounds import Result

PACKAGES = {"headrace", "numpy", "pyarrow", "tensorflow", "tensorflow-cpu", "grain", "torch"}


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.machine())


def describe_machine() -> dict[str, str]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    installed = {found.name.replace("_", "-"): found.version for found in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in sorted(PACKAGES & installed.keys())]
    return {
        "hardware": f"{processor()}, {CORES} cores, {memory:.0f} GiB, {platform.system()}",
        "versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }


def numbers(header: str) -> Column:
    return Column(header, justify="right")


def figures_table(result: Result) -> Table:
    table = Table("System", "Form", "Group", numbers("Median"), numbers("Range"), box=box.MARKDOWN)
    for contender, medians in result.medians.items():
        for metric, median in medians.items():
            values = [measurement[metric] for measurement in result.rounds[contender]]
            spread = " to ".join(f"{v:,.{metric.decimals}f}" for v in (min(values), max(values)))
            table.add_row(
                contender.system, contender.form, contender.group, metric.format(median), spread
            )
    return table


def targets_table(results: Sequence[Result]) -> Table:
    table = Table(
        "Workload", "Measure", numbers("Measured"), numbers("Target"), "Result", box=box.MARKDOWN
    )
    for result in results:
        for verdict in result.verdicts:
            table.add_row(
                result.name, verdict.subject, verdict.measured, verdict.target, verdict.outcome
            )
    return table


def show(*items: str | Table) -> None:
    # Wide enough never to wrap a cell, so that the tables paste into the docs as Markdown.
    Console(width=200, highlight=False, markup=False).print(*items, sep="\n")


def print_figures(result: Result) -> None:
    show(f"{result.name}: {result.workload.description}", figures_table(result))


def print_summary(results: Sequence[Result]) -> None:
    machine = (f"{topic.capitalize()}: {text}" for topic, text in describe_machine().items())
    show(targets_table(results), *machine)


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    return describe_machine() | {"workloads": {r.name: workload_json(r) for r in results}}


def workload_json(result: Result) -> dict[str, Any]:
    contenders = [
        {
            "system": contender.system,
            "form": contender.form,
            "group": contender.group,
            "median": {metric.unit: median for metric, median in medians.items()},
            "rounds": {
                metric.unit: [measurement[metric] for measurement in result.rounds[contender]]
                for metric in medians
            },
        }
        for contender, medians in result.medians.items()
    ]
    return {
        "description": result.workload.description,
        "contenders": contenders,
        "targets": [asdict(verdict) for verdict in result.verdicts],
    }
