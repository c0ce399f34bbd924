"""`headrace peek`."""

from typing import Annotated, Any

import numpy as np
import typer
from rich import box
from rich.table import Table
from rich.text import Text

from headrace._core.data import nest
from headrace._core.data.ragged import Ragged
from headrace._core.data.spec import describe
from headrace._core.storage.urls import checked_path
from headrace.cli import output
from headrace.cli.examples import Column, feature_columns
from headrace.cli.opening import OpenedFile, checked_flags
from headrace.cli.options import Reading, with_reading_options
from headrace.cli.output import literal

_MOST_COLUMNS = 40
_CELL_WIDTH = 32
_WIDE_CELL = 72  # For a column that is alone.
_LIST_ITEMS = 8


@with_reading_options
def peek(
    reading: Reading,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A path or a URL.")],
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, max=1000, help="Rows to show.")] = 5,
    every_column: Annotated[
        bool, typer.Option("--all", help=f"Show more than the first {_MOST_COLUMNS} columns.")
    ] = False,
) -> None:
    """Show how a file is written, its columns and its first rows."""
    flags = checked_flags(reading)
    file = checked_path("FILE", file)
    with output.collected_warnings() as notes:
        opened = OpenedFile(file, flags)
        elements, errors = _first_rows(opened, rows)
    about = opened.description
    features = feature_columns(elements, reading.columns) if about.may_hold_examples else None
    found = features or _columns(opened.format.spec(), elements)
    count = len(found)
    columns = [
        [
            literal(name, "bold", _CELL_WIDTH),
            literal(kind, "cyan"),
            *(
                literal(_in_brief(value), limit=_WIDE_CELL if count == 1 else _CELL_WIDTH)
                for value in values
            ),
        ]
        for name, kind, values in (found if every_column else found[:_MOST_COLUMNS])
    ]
    contents = {"columns": f"{count:,}"}
    if about.may_hold_examples and elements:
        contents = {"records": "Examples" if features else "not Examples with features", **contents}

    console = output.console()
    facts = Table.grid(padding=(0, 2))
    for label, fact in {"file": file, **about.facts, **contents}.items():
        facts.add_row(Text(label, "dim"), literal(fact))
    console.print(facts, "", _table(columns, console.width), sep="\n")
    if len(columns) < count:
        console.print(f"and {count - len(columns):,} more columns; see them with --all or --column")
    for note in notes:
        output.say(note, label="note: ", style="yellow", stderr=True)
    if errors:
        raise errors[0]


def _first_rows(opened: OpenedFile, rows: int) -> tuple[list[Any], list[Exception]]:
    """The good ones among the first rows, and the errors."""
    elements: list[Any] = []
    errors: list[Exception] = []
    for block, _ in opened.blocks(1) if rows else ():
        if block.errors:
            errors.append(block.errors[0])
        else:
            elements += block.elements()
        if len(elements) + len(errors) == rows:
            break
    return elements, errors


def _columns(spec: Any, elements: list[Any]) -> list[Column]:
    rows = [_by_name(spec, element) for element in elements]
    return [
        Column(name, describe(leaf).removesuffix("[]"), [row[index][1] for row in rows])
        for index, (name, leaf) in enumerate(_by_name(spec, spec))
    ]


def _by_name(spec: Any, element: Any, prefix: str = "") -> list[tuple[str, Any]]:
    """The leaves in the file's order, with the fields of a struct as `struct.field`."""
    if not isinstance(spec, dict):
        leaves = nest.flatten(element)[0] if isinstance(spec, tuple) else [element]
        return [(prefix[:-1] or "record", leaf) for leaf in leaves]
    fields = element if isinstance(element, dict) else {}  # Records of JSON may differ.
    return [item for k in spec for item in _by_name(spec[k], fields.get(k), f"{prefix}{k}.")]


def _in_brief(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, np.ndarray | Ragged):
        items = [_in_brief(value[index]) for index in range(min(len(value), _LIST_ITEMS))]
        return f"[{', '.join(items + ['…'] * (len(value) > _LIST_ITEMS))}]"[: 2 * _WIDE_CELL]
    return str(value[: 2 * _WIDE_CELL] if isinstance(value, str | bytes) else value)


def _table(columns: list[list[Text]], width: int) -> Table:
    """Each column is its name, its type and its values. If they do not fit, they become lines."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    if sum(max(cell.cell_len for cell in column) + 3 for column in columns) - 3 <= width:
        for name, kind, *_ in columns:
            table.add_column(Text("\n").join([name, kind]))
        for row in zip(*(column[2:] for column in columns), strict=True):
            table.add_row(*row)
        return table
    left = width - 6
    for index, title in enumerate(["column", "type"]):
        widest = max(len(title), *(column[index].cell_len for column in columns))
        table.add_column(title, no_wrap=True, max_width=min(widest, width // 3))
        left -= min(widest, width // 3)
    table.add_column("first values", no_wrap=True, max_width=max(left, 1))
    for name, kind, *values in columns:
        table.add_row(name, kind, Text(" | ").join(values))
    return table
