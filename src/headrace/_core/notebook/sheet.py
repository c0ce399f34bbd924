"""What `Dataset.show` returns: a card for each row, with its pictures, text and origin."""

import base64
import contextlib
import html
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data.elements import Array
from headrace._core.data.png import as_png
from headrace._core.notebook.table import (
    NO_MATHEMATICS,
    error_in_words,
    in_brief,
    named_leaves,
    shortened,
)
from headrace._core.plan.node import Node

_SHORTEST_SIDE, _SHOWN_SIDE = 8, 160
_MOST_COMPONENTS, _MOST_ORIGINS, _TEXT_LENGTH = 50, 3, 600
_MOST_CLASSES, _DARK, _LARGEST_FILE = 32, 64, 4 << 20
_FILE_KINDS = {b"\xff\xd8\xff": "jpeg", b"\x89PNG": "png", b"GIF8": "gif"}
_CARD = (
    "display: inline-block; vertical-align: top; max-width: 340px; margin: 4px; padding: 6px; "
    "border: 1px solid #8886; font: 12px sans-serif; overflow-wrap: anywhere"
)


class _Line(NamedTuple):
    name: str
    text: str
    picture: str = ""  # A data URL.

    def as_html(self) -> str:
        name = f"<b>{html.escape(self.name)}</b> " * bool(self.name)
        style = f"max-width: 100%; height: {_SHOWN_SIDE}px; object-fit: contain"
        picture = f'<br><img src="{self.picture}" style="{style}; image-rendering: pixelated">'
        return f"<div>{name}{html.escape(self.text)}{picture * bool(self.picture)}</div>"


class Sheet:
    """It shows as cards in a notebook, and as their text in a terminal."""

    def __init__(self, plan: Node, elements: Any, count: int) -> None:
        self._cards = list(itertools.islice(_cards(elements, is_batched=_is_batched(plan)), count))

    def __repr__(self) -> str:
        cards = ("\n  ".join(f"{n} {text}".strip() for n, text, _ in card) for card in self._cards)
        return "\n".join(f"{number} {card}" for number, card in enumerate(cards)) or "It is empty."

    def _repr_html_(self) -> str:
        cards = ("".join(line.as_html() for line in card) for card in self._cards)
        body = "".join(f'<div style="{_CARD}">{card}</div>' for card in cards)
        return f'<div class="{NO_MATHEMATICS}">{body or "It is empty."}</div>'

    def page(self) -> str:
        return f'<!DOCTYPE html><meta charset="utf-8"><title>Dataset</title>{self._repr_html_()}\n'


def _is_batched(node: Node) -> bool:
    if node.operator == "unbatch" or not node.inputs:
        return False
    batches = "batch" in node.operator or node.operator == "bucket_by_sequence_length"
    return batches or all(map(_is_batched, node.inputs))


def _cards(elements: Any, *, is_batched: bool) -> Iterator[list[_Line]]:
    while True:
        try:
            leaves = list(named_leaves(next(elements)))[:_MOST_COMPONENTS]
        except StopIteration:
            return
        except Exception as error:
            yield [_Line("", shortened(error_in_words(error), _TEXT_LENGTH))]
            continue
        leaves = [(shortened(name, 80), _on_host(leaf)) for name, leaf in leaves]
        origins, rows = elements.origins(), _rows_in(leaves, is_batched=is_batched)
        if not rows:
            yield [_origin_line("", origins), *(_line(*leaf) for leaf in leaves)]
        for row in range(rows):
            # Packed rows have any number of documents each.
            own = (
                ("", origins[row : row + 1]) if len(origins) == rows else ("in a batch of", origins)
            )
            yield [_origin_line(*own), *(_line(name, leaf[row]) for name, leaf in leaves)]


def _on_host(leaf: Any) -> Any:
    """A framework's tensor or a PIL image as an array."""
    if hasattr(leaf, "__dlpack__") or hasattr(leaf, "getbands"):
        with contextlib.suppress(TypeError, RuntimeError):
            return np.asarray(leaf.detach().cpu() if hasattr(leaf, "detach") else leaf)
    return leaf


def _rows_in(leaves: Sequence[tuple[str, Any]], *, is_batched: bool) -> int:
    """0 unless this is a batch. No operator tells of batches that a source gives ready-made."""
    if not (is_batched or any(getattr(leaf, "ndim", 0) == 4 for _, leaf in leaves)):
        return 0
    try:
        lengths = {
            0 if isinstance(leaf, str | bytes) or not hasattr(leaf, "__getitem__") else len(leaf)
            for _, leaf in leaves
        }
    except TypeError:
        return 0
    return lengths.pop() if len(lengths) == 1 else 0


def _origin_line(words: str, origins: Sequence[tuple[str, int]]) -> _Line:
    places = (f"{shortened(source, 200)}, row {row}" for source, row in origins[:_MOST_ORIGINS])
    more = f" and {len(origins) - _MOST_ORIGINS} more" * (len(origins) > _MOST_ORIGINS)
    return _Line("", f"{words} {'; '.join(places)}{more}".strip() if origins else "")


def _line(name: str, value: Any) -> _Line:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, bytes):
        kind = next((kind for start, kind in _FILE_KINDS.items() if value.startswith(start)), None)
        if kind and len(value) <= _LARGEST_FILE:
            return _Line(name, f"{kind}, {len(value):,} bytes", _data_url(kind, value))
        with contextlib.suppress(UnicodeDecodeError):
            value = value.decode()
    if isinstance(value, str):
        return _Line(name, shortened(value, _TEXT_LENGTH))
    if not isinstance(value, np.ndarray):
        return _Line(name, shortened(_in_words(value), _TEXT_LENGTH))
    layout = f"{value.dtype}{list(value.shape)}"
    if (planes := _channels_last(value)) is None:
        return _Line(name, shortened(f"{layout} {_in_words(value)}", _TEXT_LENGTH))
    words, pixels = _painted(planes)
    step = -(-max(pixels.shape[:2]) // (2 * _SHOWN_SIDE))
    return _Line(name, f"{layout}, {words}", _data_url("png", as_png(pixels[::step, ::step])))


def _in_words(value: Any) -> str:
    """Conversations and token ids get more room than in a table's cell."""
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return np.array2string(value, 10**6, 4, separator=", ", threshold=48, edgeitems=24)
    return repr(value[:_TEXT_LENGTH]) if isinstance(value, list) else in_brief(value)


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _channels_last(array: Array) -> Array | None:
    """None unless it looks like a picture."""
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3):
        return None
    planes = np.atleast_3d(array)
    for candidate in (planes, planes.transpose(1, 2, 0)):
        if candidate.shape[2] in (1, 3, 4) and min(candidate.shape[:2]) >= _SHORTEST_SIDE:
            return candidate
    return None


def _painted(planes: Array) -> tuple[str, Array]:
    """What the values are, in words, and the pixels that show them."""
    if planes.shape[2] == 1 and planes.dtype.kind != "f":
        classes = np.unique(planes).astype(np.int64)
        # Bytes are shades, unless they would be too dark to see. 255 is a mask's "ignore".
        are_shades = planes.dtype == np.uint8 and ((classes >= _DARK) & (classes < 255)).any()
        if len(classes) <= _MOST_CLASSES and not are_shades:
            colours = planes.astype(np.int64) * np.array([97, 163, 229]) % 256
            return f"classes {', '.join(map(str, classes))}", colours.astype(np.uint8)
    if planes.dtype == np.uint8:
        return f"{planes.min()} to {planes.max()}", planes
    values = planes.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    words = f"{low:.3g} to {high:.3g}" + ", with NaN or infinity" * (finite.size < values.size)
    if low >= 0 and high <= 1:
        low, high = 0.0, 1.0
    shades = np.nan_to_num((values - low) / (high - low or 1.0)).clip(0, 1)
    return words, (shades * 255).round().astype(np.uint8)
