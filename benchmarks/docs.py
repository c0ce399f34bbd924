"""Keeps the results table in docs/performance.md, and its chart, current."""

from pathlib import Path

from benchmarks import chart
from benchmarks.report import describe_machine
from benchmarks.rounds import Result

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
CHART = PAGE.with_name("speed.svg")
START = "<!-- results: start -->"
END = "<!-- results: end -->"
HEADER = [
    "| Workload | Measure | headrace | Beside | Measured | Target | Result | Rounds |",
    "|---|---|--:|---|--:|--:|---|--:|",
]


def split_page(page: str) -> tuple[str, str, str]:
    """Return the text before the markers, between them, and after them."""
    before, _, rest = page.partition(START)
    table, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"{PAGE} needs the lines {START} and {END} around its results table")
    return before, table, after


def rows_of(result: Result) -> list[str]:
    rounds = max(map(len, result.rounds.values()))
    return [
        f"| `{result.name}` | {verdict.subject} | {verdict.headrace} | {verdict.beside} "
        f"| {verdict.measured} | {verdict.target} | {verdict.outcome} | {rounds} |"
        for verdict in result.verdicts
    ]


def update_page(result: Result) -> None:
    """Replace one workload's rows where they stand, or add them at the end."""
    before, table, after = split_page(PAGE.read_text(encoding="utf-8"))
    by_workload: dict[str, list[str]] = {}
    for row in table.splitlines():
        if row.startswith("| `"):
            by_workload.setdefault(row.split("`")[1], []).append(row)
    by_workload[result.name] = rows_of(result)

    rows = [row for group in by_workload.values() for row in group]
    machine = "Machine of the latest run: {hardware}; {versions}.".format(**describe_machine())
    table = "\n".join([START, "", *HEADER, *rows, "", machine, "", END])
    PAGE.write_text(before + table + after, encoding="utf-8")
    CHART.write_text(chart.draw(rows), encoding="utf-8")
