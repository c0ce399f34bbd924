"""`headrace events`."""

from typing import Annotated

import typer
from rich import box
from rich.filesize import decimal
from rich.table import Table

from headrace._core.data import checks
from headrace.cli import output
from headrace.cli.output import counted
from headrace.summary import slimming
from headrace.summary.usage import Tally, measure

_MOST_PROBLEMS = 20
_Path = Annotated[str, typer.Argument(metavar="PATH", help="An event file or a log folder.")]

app = typer.Typer(help="Find and remove the bulk in TensorBoard logs.", no_args_is_help=True)


@app.command(no_args_is_help=True)
def du(
    path: _Path,
    top: Annotated[int, typer.Option(min=1, help="Lines to show in each table.")] = 15,
) -> None:
    """Show what takes the space, by kind and tag, and the largest constants."""
    usage = measure(checks.path("PATH", path))
    events, others = usage.events, usage.other_files
    total = f"{decimal(events.bytes)} in {counted(events.count, 'event file')}"
    if others.count:
        total += f", and {decimal(others.bytes)} in {counted(others.count, 'other file')}"
    output.say(total)
    _print_table(("kind", "tag", "count"), usage.parts, events.bytes, top)
    _print_table(("constant", "type", "copies"), usage.constants, events.bytes, top)
    if usage.constants:
        size = decimal(sum(tally.bytes for tally in usage.constants.values()))
        output.say(f"Large constants take {size}; 'headrace events slim' removes them.", label="\n")
    _finish(usage.problems)


@app.command(no_args_is_help=True)
def slim(
    path: _Path,
    out: Annotated[str, typer.Option(metavar="DIR", help="Where to write, outside PATH.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that are already in DIR.")
    ] = False,
) -> None:
    """Copy logs without their large constants and repeated graphs."""
    done = slimming.slim(checks.path("PATH", path), checks.path("--out", out), overwrite=overwrite)
    sizes = f"{decimal(done.bytes_before)} -> {decimal(done.bytes_after)}"
    output.say(f"{out}: {counted(done.event_files, 'event file')}, {sizes}")
    output.say(
        f"stripped {counted(done.constants_stripped, 'constant')}, "
        f"dropped {counted(done.graphs_dropped, 'repeated graph')}, "
        f"copied {counted(done.other_files, 'other file')}",
    )
    _finish(done.problems)


def _print_table(
    titles: tuple[str, str, str], tallies: dict[tuple[str, str], Tally], total: int, top: int
) -> None:
    if not tallies:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in titles[:2]:
        table.add_column(title, overflow="fold")
    for title in (titles[2], "size", "share"):
        table.add_column(title, justify="right", no_wrap=True)
    ranked = sorted(tallies.items(), key=lambda item: -item[1].bytes)
    for names, tally in ranked[:top]:
        labels = (output.literal(name, limit=200) for name in names)
        table.add_row(
            *labels, f"{tally.count:,}", decimal(tally.bytes), f"{tally.bytes / total:.1%}"
        )
    output.console().print("", table, sep="\n")
    if rest := ranked[top:]:
        size = decimal(sum(tally.bytes for _, tally in rest))
        output.say(f"and {len(rest):,} more, {size} in all; see them with --top")


def _finish(problems: list[str]) -> None:
    for problem in problems[:_MOST_PROBLEMS]:
        output.say(problem, label="problem: ", style="bold red", stderr=True)
    if unlisted := len(problems[_MOST_PROBLEMS:]):
        output.say(f"and {counted(unlisted, 'more problem')}", stderr=True)
    raise typer.Exit(1 if problems else 0)
