"""Reshaping, joining and cutting tensors."""

import builtins
import itertools
import math
import operator
from typing import Any

import numpy as np

from headrace._core.data.ragged import Ragged
from headrace._core.data.spans import offsets_of
from headrace.tensorflow.conversion import alike, array, integers
from headrace.tensorflow.making import counts
from headrace.tensorflow.ragged_tensor import RaggedTensor, as_ragged, flat, held, row_ids, take
from headrace.tensorflow.shapes import TensorShape, known
from headrace.tensorflow.shortcuts import with_shortcut
from headrace.tensorflow.tensor import Tensor, Value
from headrace.tensorflow.wrapping import op

__all__ = [
    "broadcast_dynamic_shape", "broadcast_static_shape", "broadcast_to", "concat", "ensure_shape",
    "expand_dims", "pad", "rank", "repeat", "reshape", "reverse", "reverse_sequence", "roll",
    "shape", "shape_n", "size", "slice", "split", "squeeze", "stack", "strided_slice", "tile",
    "transpose", "unstack",
]  # fmt: skip

_ALL, _LISTS = builtins.slice(None), (list, tuple)


def axis_of(axis: Any, rank: int) -> int:
    """From 0, even if `axis` counts from the end."""
    if not -rank <= (number := operator.index(axis)) < rank:
        raise ValueError(f"axis must be in [{-rank}, {rank}), got {number}")
    return number % rank


def _sizes(input: Any) -> Any:
    return (input._value if isinstance(input, Value) else array(input)).shape


@with_shortcut
def shape(input: Any, out_type: Any = None, name: Any = None) -> Any:
    if type(input) is RaggedTensor:
        return _RaggedShape(input, out_type)
    if type(input) is Tensor and out_type is None:
        return Tensor(np.array(input._value.shape, np.int32))
    return Tensor(counts(_sizes(input), out_type))


class _RaggedShape:
    """The size of each axis that has one."""

    def __init__(self, ragged: RaggedTensor, dtype: Any) -> None:
        self._sizes, self._dtype = ragged._value.shape, dtype

    def __getitem__(self, key: Any) -> Tensor:
        if None in np.ravel(sizes := self._sizes[key]):
            raise ValueError("a ragged axis has no size; use row_lengths() or bounding_shape()")
        return Tensor(counts(sizes, self._dtype))


def shape_n(input: Any, out_type: Any = None, name: Any = None) -> Any:
    return [shape(tensor, out_type) for tensor in input]


def size(input: Any, out_type: Any = None, name: Any = None) -> Any:
    if type(input) is Tensor and out_type is None:
        return Tensor(np.int32(input._value.size))
    dense = input.flat_values if type(input) is RaggedTensor else input
    return Tensor(counts(math.prod(_sizes(dense)), out_type)[()])


def rank(input: Any, name: Any = None) -> Any:
    return Tensor(np.int32(len(_sizes(input))))


@op
def ensure_shape(x: Any, shape: Any) -> Any:
    known(_sizes(x)).assert_is_compatible_with(shape)
    return x if isinstance(x, Value) else array(x)


@with_shortcut
@op
def reshape(tensor: Any, shape: Any) -> Any:
    if (sizes := integers(shape)) and min(sizes) < -1:
        raise ValueError(f"only -1 can stand for an unknown size, got {sizes}")
    values = tensor._value if type(tensor) is Tensor else flat(held(tensor))
    if not values.size and 0 in sizes and -1 in sizes:  # The axes that are not empty decide.
        others = math.prod(size for size in sizes if size > 0)
        sizes[sizes.index(-1)] = math.prod(filter(None, values.shape)) // others
    return values.reshape(sizes)


def _expanded(value: Any, axis: int) -> Any:
    if type(value) is not Ragged:
        return value.reshape(*value.shape[:axis], 1, *value.shape[axis:])
    if axis > 1:
        return Ragged._of(_expanded(value.values, axis - 1), value.offsets)
    return Ragged._of(value, np.arange(len(value) + 1) if axis else np.array([0, len(value)]))


@with_shortcut
@op
def expand_dims(input: Any, axis: Any) -> Any:
    value = held(input)
    (number,) = [axis] if type(axis) is int else integers(axis)
    return _expanded(value, axis_of(number, len(value.shape) + 1))


def _squeezed(value: Any, axis: int) -> Any:
    if type(value) is not Ragged:
        return value.squeeze(axis)
    if axis > 1:
        return Ragged._of(_squeezed(value.values, axis - 1), value.offsets)
    if (value.row_lengths() != 1).any() if axis else len(value) != 1:
        raise ValueError("only an axis of size 1 can be removed")
    return value.values


@op
def squeeze(input: Any, axis: Any = None) -> Any:
    value, axes = held(input), () if axis is None else integers(axis)
    if type(value) is not Ragged:
        return np.asarray(value).squeeze(tuple(axes) or None)
    if not axes:
        raise ValueError("a ragged tensor needs an axis")
    for number in sorted((axis_of(a, len(value.shape)) for a in axes), reverse=True):
        value = _squeezed(value, number)
    return value


@op
def transpose(a: Any, perm: Any = None, conjugate: bool = False) -> Any:
    turned = array(a).transpose(None if perm is None else integers(perm))
    return turned.conj() if conjugate else turned


@op
def broadcast_to(input: Any, shape: Any) -> Any:
    values = array(input)
    spread = np.empty(sizes := integers(shape), values.dtype)
    if values.ndim > len(sizes):
        raise ValueError(f"the shape {values.shape} has more axes than {sizes}")
    spread[...] = values
    return spread


@op
def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Any:
    return counts(np.broadcast_shapes(integers(shape_x), integers(shape_y)), None)


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    return known(np.broadcast_shapes(integers(shape_x), integers(shape_y)))


def parts_of(values: Any) -> list[Any]:
    """Arrays and `hr.Ragged`s of one dtype."""
    if not isinstance(values, _LISTS):
        return list(map(operator.attrgetter("_value"), Tensor(array(values))))
    if not values:
        raise ValueError("values must not be empty")
    for value in values:
        if type(value) is RaggedTensor:
            alike(*[x.flat_values if type(x) is RaggedTensor else x for x in (value, *values)])
            return [held(x, value.dtype) for x in values]
    return alike(*values)


def joined(parts: list[Any], axis: int) -> Any:
    if Ragged not in map(type, parts):
        return np.concatenate(parts, axis)
    rows = list(map(as_ragged, parts))
    if axis == 0:
        lengths = np.concatenate([part.row_lengths() for part in rows])
        return Ragged._of(joined([part.values for part in rows], 0), offsets_of(lengths))
    if len(set(map(len, rows))) > 1:
        raise ValueError(f"the tensors have {list(map(len, rows))} rows")
    if axis == 1:
        order = np.argsort(np.concatenate(list(map(row_ids, rows))), kind="stable")
        values = take(joined([part.values for part in rows], 0), order)
        return Ragged._of(values, np.sum([part.offsets for part in rows], axis=0))
    if any((part.offsets != rows[0].offsets).any() for part in rows):
        raise ValueError("the rows of the tensors differ in length")
    return Ragged._of(joined([part.values for part in rows], axis - 1), rows[0].offsets)


@with_shortcut
@op
def concat(values: Any, axis: Any) -> Any:
    parts = parts_of(values if isinstance(values, _LISTS) else [values])
    return parts[0] if len(parts) == 1 else joined(parts, axis_of(axis, len(parts[0].shape)))


def stacked_ragged(parts: list[Any], axis: int) -> Any:
    if axis == 0:
        is_even = len({part.shape[1:] for part in parts}) == 1
        values = joined(parts if is_even else list(map(as_ragged, parts)), 0)
        return Ragged._of(values, offsets_of(np.array(list(map(len, parts)), np.int64)))
    ragged = [as_ragged(part) if len(part.shape) > 1 else part for part in parts]
    return joined([as_ragged(_expanded(part, axis)) for part in ragged], axis)


@with_shortcut
@op
def stack(values: Any, axis: Any = 0) -> Any:
    if not isinstance(values, Value) and not len(values):
        return array(values)
    is_python = not isinstance(values, Value) and set(map(type, values)) == {int, float}
    parts = parts_of(array(values) if is_python else values)
    axis = axis_of(axis, len(parts[0].shape) + 1)
    if Ragged in map(type, parts):
        return stacked_ragged(parts, axis)
    if axis == 0 and parts[0].dtype.kind != "O":
        return np.array(parts)
    return np.concatenate([_expanded(part, axis) for part in parts], axis)


@op
def unstack(value: Any, num: Any = None, axis: Any = 0) -> Any:
    values = array(value)
    before = (_ALL,) * (axis := axis_of(axis, values.ndim))
    if num is not None and int(num) != values.shape[axis]:
        raise ValueError(f"num is {num}, but the axis has the size {values.shape[axis]}")
    values = values if type(value) is Tensor else values.copy()
    return [values[(*before, number)] for number in range(values.shape[axis])]


@op
def split(value: Any, num_or_size_splits: Any, axis: Any = 0, num: Any = None) -> Any:
    values = array(value) if type(value) is Tensor else array(value).copy()
    total = values.shape[axis := axis_of(axis, values.ndim)]
    sizes = integers(num_or_size_splits, casts=False)
    if array(num_or_size_splits).ndim == 0:
        if sizes[0] < 1 or total % sizes[0]:
            raise ValueError(f"{sizes[0]} does not divide the size {total}")
        sizes = [total // sizes[0]] * sizes[0]
    elif -1 in sizes:
        sizes[sizes.index(-1)] = total - sum(sizes) - 1
    if sum(sizes) != total or min(sizes) < 0:
        raise ValueError(f"the sizes {sizes} do not add up to {total}")
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [values[(*(_ALL,) * axis, builtins.slice(*pair))] for pair in edges]


@op
def slice(input_: Any, begin: Any, size: Any) -> Any:
    values, cuts = array(input_), []
    for start, count, whole in zip(integers(begin), integers(size), values.shape, strict=True):
        stop = whole if count == -1 else start + count
        if not 0 <= start <= stop <= whole:
            raise ValueError(f"{count} items from {start} do not lie within the size {whole}")
        cuts.append(builtins.slice(start, stop))
    return values[(*cuts, ...)]


@op
def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Any:
    def key(number: int, start: int, stop: int, step: int) -> Any:
        for mask, part in ((ellipsis_mask, ...), (new_axis_mask, None), (shrink_axis_mask, start)):
            if mask >> number & 1:
                return part
        is_open = begin_mask >> number & 1, end_mask >> number & 1
        return builtins.slice(None if is_open[0] else start, None if is_open[1] else stop, step)

    steps = itertools.repeat(1) if strides is None else integers(strides)
    return array(input_)[tuple(map(key, itertools.count(), integers(begin), integers(end), steps))]


def _tiled(value: Any, multiples: list[int]) -> Any:
    if type(value) is not Ragged:
        return np.tile(value, multiples)
    inner = Ragged._of(_tiled(value.values, [1, *multiples[2:]]), value.offsets)
    wide = joined([inner] * multiples[1], 1) if multiples[1] else inner
    if not multiples[1]:
        wide = Ragged._of(inner.values[:0], np.zeros_like(inner.offsets))
    return take(wide, np.tile(np.arange(len(value)), multiples[0]))


@op
def tile(input: Any, multiples: Any) -> Any:
    value, times = held(input), integers(multiples)
    if len(times) != len(value.shape):
        raise ValueError(f"multiples must have {len(value.shape)} numbers, got {times}")
    return _tiled(value, times)


@op
def repeat(input: Any, repeats: Any, axis: Any = None) -> Any:
    return np.repeat(array(input), integers(repeats), None if axis is None else int(axis))


@with_shortcut
@op
def pad(tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = None) -> Any:
    values, mode = array(tensor), mode.lower()
    is_plain = isinstance(paddings, _LISTS)
    widths = list(map(integers, paddings)) if is_plain else array(paddings).tolist()
    if len(widths) != values.ndim:
        raise ValueError(f"paddings must be {values.ndim} pairs, got {widths}")
    sizes, inside = [], []
    for (before, after), size in zip(widths, values.shape, strict=False):
        if before < 0 or after < 0:
            raise ValueError(f"paddings must not be negative, got {widths}")
        sizes.append(before + size + after)
        inside.append(builtins.slice(before, before + size))
    if mode in ("reflect", "symmetric"):
        sides = zip(widths, values.shape, strict=True)
        if any(max(pair) > max(size - (mode == "reflect"), 0) for pair, size in sides):
            raise ValueError(f"the shape {values.shape} is too small to mirror {widths} of it")
        return np.pad(values, widths, mode)  # type: ignore[call-overload]
    if mode != "constant":
        raise ValueError(f"mode must be CONSTANT, REFLECT or SYMMETRIC, got {mode!r}")
    # np.pad takes ten times as long for a small row.
    padded = np.zeros(sizes, values.dtype)
    if not (constant_values is None or (type(constant_values) is int and not constant_values)):
        padded[...] = array(constant_values, values.dtype)
    elif values.dtype.kind == "O":
        padded[...] = b""
    padded[tuple(inside)] = values
    return padded


@op
def reverse(tensor: Any, axis: Any) -> Any:
    whole = tensor if type(tensor) is RaggedTensor else Tensor(array(tensor))
    axes = [axis_of(number, len(whole.shape)) for number in integers(axis)]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis names an axis twice: {axes}")
    steps = [-1 if number in axes else None for number in range(len(whole.shape))]
    return whole[tuple(builtins.slice(None, None, step) for step in steps)]._value


@op
def reverse_sequence(input: Any, seq_lengths: Any, seq_axis: Any, batch_axis: Any = 0) -> Any:
    turned = array(input).copy()
    rows = np.moveaxis(turned, (int(batch_axis or 0), int(seq_axis)), (0, 1))
    for row, length in zip(rows, integers(seq_lengths), strict=True):
        if not 0 <= length <= len(row):
            raise ValueError(f"a length must be from 0 to {len(row)}, got {length}")
        row[:length] = row[:length][::-1]
    return turned


@op
def roll(input: Any, shift: Any, axis: Any) -> Any:
    values = array(input)
    for steps, number in zip(integers(shift), integers(axis), strict=True):
        number = axis_of(number, values.ndim)
        cut, before = -steps % (values.shape[number] or 1), (_ALL,) * number
        halves = builtins.slice(cut, None), builtins.slice(cut)
        values = np.concatenate([values[(*before, half)] for half in halves], number)
    return values
