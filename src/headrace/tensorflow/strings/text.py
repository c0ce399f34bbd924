"""Changing, cutting and joining text."""

import builtins
import re
from typing import Any

import numpy as np

from headrace._core.data.checks import brief
from headrace._core.data.ragged import Ragged
from headrace.tensorflow.conversion import array, integers
from headrace.tensorflow.ragged_tensor import RaggedTensor, flat, with_flat
from headrace.tensorflow.strings.each import (
    each,
    items,
    last_axis,
    scalar,
    shaped_like,
    texts,
    with_rows,
)
from headrace.tensorflow.tensor import Function
from headrace.tensorflow.wrapping import op, wrap

__all__ = [
    "bytes_split", "format", "join", "length", "lower", "ngrams", "reduce_join", "split", "strip",
    "substr", "unsorted_segment_join", "upper",
]  # fmt: skip

_CHARACTER = re.compile(rb"[^\x80-\xbf][\x80-\xbf]*")  # Also where the text is not valid UTF-8.
_ESCAPED = re.compile(rb"""[\0-\x1f\x7f"'\\]""")
_ESCAPES = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}
_TRAILING_BYTES = bytes(range(0x80, 0xC0))


def _recased(input: Any, encoding: str, method: str) -> Any:
    if encoding not in ("", "utf-8"):
        raise ValueError(f"encoding must be 'utf-8', or '' for ASCII alone; got {brief(encoding)}")
    change = getattr(str if encoding else bytes, method)
    return each(
        (lambda text: change(text.decode(errors="replace")).encode()) if encoding else change, input
    )


@op
def lower(input: Any, encoding: str = "") -> Any:
    return _recased(input, encoding, "lower")


@op
def upper(input: Any, encoding: str = "") -> Any:
    return _recased(input, encoding, "upper")


@op
def strip(input: Any) -> Any:
    return each(bytes.strip, input)


def _counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise ValueError(f"unit must be 'BYTE' or 'UTF8_CHAR', got {brief(unit)}")
    return unit != "BYTE"


@op
def length(input: Any, unit: str = "BYTE") -> Any:
    if _counts_characters(unit):
        return each(lambda text: len(text.translate(None, _TRAILING_BYTES)), input, np.int32)
    return each(len, input, np.int32)


@op
def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE") -> Any:
    by_character, values = _counts_characters(unit), texts(input)

    def cut(text: bytes, start: int, count: int) -> bytes:
        units = _CHARACTER.findall(text) if by_character else text
        if abs(start) > (size := builtins.len(units)):
            raise ValueError(f"pos {start} lies outside {brief(text)}")
        part = units[start + size * (start < 0) :][
            : count if count >= 0 else 0 if by_character else None
        ]
        return part if isinstance(part, bytes) else b"".join(part)

    if (starts := array(pos)).shape != (counts := array(len)).shape:
        raise ValueError(f"pos and len must have one shape, got {starts.shape} and {counts.shape}")
    return with_flat(
        values, np.asarray(np.frompyfunc(cut, 3, 1)(flat(values), starts, counts), object)
    )


def _splitter(sep: Any, maxsplit: Any) -> Function:
    mark, most = (None if sep is None else scalar(sep)) or None, int(maxsplit)
    if mark or most < 0:
        return lambda text: text.split(mark, most)

    def at_spaces(text: bytes) -> list[bytes]:
        """After the last cut that is allowed, TensorFlow adds what is left, even if empty."""
        words = text.split(None, most) if most else [text]
        return [*words, b""] if len(words) == most else words

    return at_spaces


@op
def split(input: Any, sep: Any = None, maxsplit: int = -1) -> Any:
    values = texts(input)
    return with_rows(values, list(map(_splitter(sep, maxsplit), items(values))))


_BYTES = [bytes([number]) for number in range(256)]


@op
def bytes_split(input: Any) -> Any:
    values = texts(input)
    return with_rows(values, [[_BYTES[number] for number in text] for text in items(values)])


@op
def join(inputs: Any, separator: Any = "") -> Any:
    parts, mark = [texts(part) for part in inputs], scalar(separator)
    shaped = [part for part in parts if part.shape]
    if not parts or any(
        type(part) is not Ragged and type(shaped[0]) is not Ragged and part.shape != shaped[0].shape
        for part in shaped
    ):
        raise ValueError("inputs must be one or more scalars, or tensors of one shape")
    if not shaped:
        return mark.join([part.item() for part in parts])
    result = wrap(parts[0])
    for part in parts[1:]:
        result = result + mark + wrap(part)
    return result


@op
def reduce_join(inputs: Any, axis: Any = None, keepdims: bool = False, separator: Any = "") -> Any:
    values, mark = texts(inputs), scalar(separator)
    values = flat(values) if axis is None and not keepdims else values
    rank = len(values.shape)
    axes = list(range(rank))[::-1] if axis is None else [range(rank)[n] for n in integers(axis)]
    if type(values) is Ragged:
        if sorted(axes) != list(range(rank - len(axes), rank)):
            raise ValueError("only the last axes of a ragged tensor can be joined")
        for _ in axes:
            rows, outer = last_axis(values)
            values = shaped_like(outer, map(mark.join, rows))
        return with_flat(values, flat(values)[(..., *[None] * len(axes))]) if keepdims else values
    kept = [n for n in range(rank) if n not in axes]
    outer, inner = ([values.shape[n] for n in chosen] for chosen in (kept, axes))
    rows, left = last_axis(
        values.transpose(*kept, *axes[::-1]).reshape(*outer, int(np.prod(inner)))
    )
    result = shaped_like(left, map(mark.join, rows))
    return np.expand_dims(result, axes) if keepdims else result


@op
def unsorted_segment_join(
    inputs: Any, segment_ids: Any, num_segments: Any, separator: Any = ""
) -> Any:
    values, ids = texts(inputs), array(segment_ids)
    if ((ids < 0) | (ids >= int(num_segments))).any():
        raise ValueError(f"segment_ids must be from 0 to below {int(num_segments)}")
    return array(
        [reduce_join(values[ids == n], 0, False, separator) for n in range(int(num_segments))]
    )


@op
def ngrams(
    data: Any,
    ngram_width: Any,
    separator: Any = " ",
    pad_values: Any = None,
    padding_width: Any = None,
    preserve_short_sequences: bool = False,
) -> Any:
    values, mark, widths = texts(data), scalar(separator), integers(ngram_width)
    if min(widths) < 1 or not values.shape:
        raise ValueError("data needs an axis of tokens, and each ngram_width must be at least 1")
    if padding_width is not None and (padding_width < 1 or pad_values is None):
        raise ValueError("padding_width must be at least 1, and needs pad_values")
    pads = pad_values if isinstance(pad_values, list | tuple) else [pad_values or ""] * 2
    before, after = ([scalar(pad)] for pad in pads)

    def runs(tokens: list[bytes], width: int) -> list[bytes]:
        margin = 0 if pad_values is None else min(padding_width or width, width - 1)
        padded = before * margin + tokens + after * margin
        return [mark.join(padded[n : n + width]) for n in range(len(padded) - width + 1)]

    def of_row(tokens: list[bytes]) -> list[bytes]:
        found = [run for width in widths for run in runs(tokens, width)]
        if preserve_short_sequences and tokens and not found:
            return runs(tokens, len(tokens) + 2 * (padding_width or 0))
        return found

    rows, outer = last_axis(values)
    result = with_rows(outer, list(map(of_row, rows)))
    is_dense = type(result) is Ragged and not isinstance(data, RaggedTensor)
    return wrap(result).to_tensor() if is_dense else result


def _shown(values: Any, edge: int, depth: int = 0) -> Any:
    if not values.ndim:
        item = values.item()
        if isinstance(item, bytes):
            return b'"%s"' % _ESCAPED.sub(lambda m: _ESCAPES.get(m[0], b"\\%03o" % m[0][0]), item)
        return (b"%g" if isinstance(item, float) else b"%d") % item
    is_long = 0 <= edge < len(values) / 2
    places = (
        [*range(edge), None, *range(len(values) - edge, len(values))]
        if is_long
        else range(len(values))
    )
    parts = [b"..." if n is None else _shown(values[n, ...], edge, depth + 1) for n in places]
    gap = b"\n" * (values.ndim - 1) + b" " * (depth + 1 if values.ndim > 1 else 1)
    return b"[%s]" % gap.join(parts)


@op
def format(template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3) -> Any:
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    first, *rest = template.encode().split(placeholder.encode())
    if len(rest) != len(values):
        raise ValueError(f"template has {len(rest)} placeholders for {len(values)} inputs")
    shown = (_shown(np.asarray(array(value)), summarize) for value in values)
    return first + b"".join(map(bytes.__add__, shown, rest))
