"""`headrace verify`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

import typer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from headrace._core.formats.protocol import Flags
from headrace._core.run.context import BLOCK_ROWS
from headrace._core.storage.paths import base_name, expand_patterns
from headrace.cli import output
from headrace.cli.opening import OpenedFile, checked_flags
from headrace.cli.options import Reading, with_reading_options
from headrace.cli.output import counted


@dataclass
class _Findings:
    rows: int = 0
    errors: int = 0
    first_errors: list[str] = field(default_factory=list)


@with_reading_options
def verify(
    reading: Reading,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Paths, URLs or patterns.")],
    max_errors: Annotated[int, typer.Option(min=1, help="Errors to list for each file.")] = 5,
) -> None:
    """Read files to the end and report damage. The exit code is 1 if there is any."""
    flags = checked_flags(reading)
    paths = expand_patterns("FILE", files)
    damaged = 0
    for number, path in enumerate(paths, 1):
        label = f"{number}/{len(paths)} {output.literal(base_name(path), limit=30)}"
        with output.collected_warnings() as notes:
            found = _read_with_progress(path, label, flags, max_errors)
        _report(path, found, notes)
        damaged += found.errors > 0
    if len(paths) > 1:
        output.console().print(f"{damaged:,} of {len(paths):,} files have errors")
    raise typer.Exit(1 if damaged else 0)


def _read_with_progress(path: str, label: str, flags: Flags, max_errors: int) -> _Findings:
    console = output.console(stderr=True)
    console.quiet = not console.is_terminal  # Older releases of rich print a line for a hidden bar.
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[rows]:,} rows"),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=console.quiet,
    ) as bar:
        task = bar.add_task(label, total=None, rows=0)

        def advance(rows: int, share: float | None) -> None:
            bar.update(task, total=None if share is None else 1, completed=share, rows=rows)

        return _read(path, flags, max_errors, advance)


def _read(
    path: str, flags: Flags, max_errors: int, advance: Callable[[int, float | None], None]
) -> _Findings:
    found = _Findings()
    try:
        for block, share in OpenedFile(path, flags).blocks(BLOCK_ROWS):
            found.rows += block.rows - len(block.errors)
            found.errors += len(block.errors)
            listed = sorted(block.errors)[: max_errors - len(found.first_errors)]
            found.first_errors += [output.explained(block.errors[row]) for row in listed]
            advance(found.rows, share)
    except Exception as error:  # One unreadable file must not hide the state of the others.
        found.errors += 1
        found.first_errors.append(output.explained(error))
    return found


def _report(path: str, found: _Findings, notes: list[str]) -> None:
    if found.errors:
        counts = f"{counted(found.errors, 'error')}, {counted(found.rows, 'good row')}"
        output.say(f"{path}: {counts}", label="FAILED ", style="bold red")
    else:
        output.say(f"{path}: {counted(found.rows, 'row')}", label="ok     ", style="green")
    for message in found.first_errors:
        output.say(message, label="  ")
    if unlisted := found.errors - len(found.first_errors):
        output.say(f"and {unlisted:,} more; list them with --max-errors", label="  ")
    for note in notes:
        output.say(note, label="  note: ", style="yellow")
