"""The `headrace` command, with one module for each subcommand."""

import typer

from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.storage.running import running
from headrace.cli import events, tfds
from headrace.cli.index import index
from headrace.cli.output import complain, explained
from headrace.cli.peek import peek
from headrace.cli.verify import verify

_RETRIES = 6  # A few seconds' worth: someone is waiting, and may have mistyped the URL.

app = typer.Typer(
    help="Look at data files as headrace reads them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(no_args_is_help=True)(peek)
app.command(no_args_is_help=True)(verify)
app.command(no_args_is_help=True)(index)
app.add_typer(events.app, name="events")
app.add_typer(tfds.app, name="tfds")


def main() -> None:
    try:
        with running(Context.start(Options(retries=_RETRIES), {})):
            app(prog_name="headrace")
    except Exception as error:
        complain(explained(error))
        raise SystemExit(1) from None
