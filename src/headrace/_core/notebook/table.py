"""A dataset as a notebook shows it: a table of its first elements, under their types."""

import contextlib
import html
import itertools
import reprlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from headrace._core.data.spec import describe, spec_of
from headrace._core.plan.node import Node
from headrace._core.planner.explain import count_in_words
from headrace._core.planner.lowering import lower
from headrace._core.run.opening import open_cursor, peek_context
from headrace._core.run.origins import noted_origin
from headrace._core.run.threads import Stopped
from headrace._core.storage.running import running
from headrace._core.storage.urls import without_secrets

_ROWS, _COLUMNS, _ITEMS = 5, 30, 6
_CELL_LENGTH, _MESSAGE_LENGTH = 80, 400
_LONGEST_URL = 4096
_SECONDS = 2.0
_MOST_NODES = 10_000
NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"  # Or Jupyter typesets text between dollar signs.


class _MayBeUsedUp(Exception):
    """The message is the title of a source that a preview must not read."""


class _Brief(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(without_secrets(x[:_LONGEST_URL]), level)


def _check_fit_to_preview(plan: Node) -> None:
    if source := next((node for node in plan.walk() if node.may_be_used_up), None):
        raise _MayBeUsedUp(source.title)


def as_html(plan: Node) -> str:
    outcomes: list[Any] = []
    remarks = [_read(plan, outcomes)]
    if outcomes and any(not seed.implicit for seed in plan.seeds):
        remarks.append("Shuffles may be left out here.")
    rows = [o if isinstance(o, Exception) else dict(named_leaves(o)) for o in outcomes]
    types = _types(plan, [row for row in rows if isinstance(row, dict)])
    names = list(types)[:_COLUMNS]
    if len(types) > len(names):
        remarks.append(f"{len(types) - len(names):,} more components are not shown.")
    lines = [_line("th", ["", *names]), _line("td", ["", *(types[name] for name in names)])]
    for number, row in enumerate(rows):
        if isinstance(row, Exception):
            message = _text(error_in_words(row), _MESSAGE_LENGTH)
            cell = f'<td colspan="{len(names) or 1}">{message}</td>'
            lines.append(f"<tr><td>{number}</td>{cell}</tr>")
        else:
            cells = (in_brief(row[name]) if name in row else "" for name in names)
            lines.append(_line("td", [str(number), *cells]))
    title = _text(f"Dataset {plan.title}, length {count_in_words(plan)}")
    table = f"<table>{''.join(lines)}</table>" if names or rows else ""
    notes = "".join(f"<p>{_text(remark, _MESSAGE_LENGTH)}</p>" for remark in remarks if remark)
    return f'<div class="{NO_MATHEMATICS}"><p><b>{title}</b></p>{table}{notes}</div>'


def _read(plan: Node, outcomes: list[Any]) -> str:
    """Add the first elements and errors to `outcomes`. Returns why any are missing."""
    if plan.facts.node_count > _MOST_NODES:
        return "The pipeline is too large to run for a look."
    context = peek_context(plan).watched_by(lambda _, inner: _check_fit_to_preview(inner))
    timer = threading.Timer(_SECONDS, context.stop.request)
    timer.start()
    try:
        _check_fit_to_preview(plan)  # Before any operator can peek at its input for a spec.
        with running(context), contextlib.closing(open_cursor(lower(plan), context)) as cursor:
            while len(outcomes) < _ROWS and (block := cursor.next(1)):
                outcomes.append(block.errors[0] if block.errors else block.elements()[0])
    except _MayBeUsedUp as source:
        return f"No elements are shown, since reading {source} might use them up."
    except Stopped:
        return f"No {'more elements' if outcomes else 'element'} came within {_SECONDS:g} seconds."
    except Exception as error:
        return error_in_words(error)
    finally:
        timer.cancel()
        context.stop.request()
    return "" if outcomes else "It is empty."


def _types(plan: Node, rows: list[dict[str, Any]]) -> dict[str, str]:
    """The declared ones, or else those seen: asking for the spec might run the pipeline again."""
    types: dict[str, str] = {}
    if plan.facts.spec_is_known and plan.facts.node_count <= _MOST_NODES:
        with contextlib.suppress(Exception):  # Reading has met it too, and it is shown.
            return {name: describe(leaf) for name, leaf in named_leaves(plan.spec())}
    for name, value in itertools.chain.from_iterable(row.items() for row in rows):
        if name not in types:
            types[name] = type(value).__name__
            with contextlib.suppress(TypeError, ValueError):
                types[name] = describe(spec_of(value))
    return types


def named_leaves(element: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each with the subscripts that reach it, but for a key at the top, which stands bare."""
    if isinstance(element, Mapping):
        for key, item in element.items():
            yield from named_leaves(item, f"{path}[{key!r}]" if path else str(key))
    elif isinstance(element, tuple):
        for number, item in enumerate(element):
            yield from named_leaves(item, f"{path}[{number}]")
    else:
        yield path, element


def in_brief(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.ndim:
        items = [*map(in_brief, value.flat[:_ITEMS]), *["…"] * (value.size > _ITEMS)]
        return "[" * value.ndim + ", ".join(items) + "]" * value.ndim
    if isinstance(value, str):  # Before it is cut, which could leave a password without its "@".
        return repr(without_secrets(value[:_LONGEST_URL])[:_CELL_LENGTH])
    if isinstance(value, bytes):
        return without_secrets(repr(value[:_LONGEST_URL]))[: _CELL_LENGTH + 1]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSUT":
        return in_brief(value.item())
    return str(value) if isinstance(value, np.generic | np.ndarray) else _Brief().repr(value)


def error_in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}{noted_origin(error)}"


def _line(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"


def _text(text: str, limit: int = _CELL_LENGTH) -> str:
    return html.escape(shortened(text, limit))


def shortened(text: str, limit: int) -> str:
    text = without_secrets(text)
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
