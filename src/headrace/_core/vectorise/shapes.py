"""Rules that only move values, and so are exact whatever the values are."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from headrace._core.data.elements import Array
from headrace._core.vectorise.arithmetic import aligned, block_axes, require, rows_of
from headrace._core.vectorise.stand_ins import Rule, first_of


def _axis(axis: int) -> int:
    return axis + (axis >= 0)


def reshape(first: Any, value: Any, *shape: Any, **named: Any) -> Array:
    """For every function that keeps the values in C order. `first` has the new shape."""
    require(not any(isinstance(part, str) for part in shape))  # Such as the order "F".
    return rows_of(value).reshape(-1, *first.shape)


def transpose(first: Any, value: Any, *order: Any, axes: Any = None) -> Array:
    data = rows_of(value)
    if order:
        axes = order[0] if len(order) == 1 else order
    ndim = data.ndim - 1
    return data.transpose(0, *(range(ndim, 0, -1) if axes is None else block_axes(axes, ndim)))


def swapaxes(first: Any, value: Any, axis1: int, axis2: int) -> Array:
    return rows_of(value).swapaxes(_axis(axis1), _axis(axis2))


def moveaxis(first: Any, value: Any, source: Any, destination: Any) -> Array:
    axes = block_axes(source, first.ndim), block_axes(destination, first.ndim)
    return np.moveaxis(rows_of(value), *axes)


def flip(first: Any, value: Any, axis: Any = None) -> Array:
    return np.flip(rows_of(value), block_axes(axis, first.ndim))


def rot90(first: Any, value: Any, k: int = 1, axes: Any = (0, 1)) -> Array:
    one, other = block_axes(axes, first.ndim)
    return np.rot90(rows_of(value), k, (one, other))


def _lines(value: Any, axis: int | None) -> tuple[Array, int]:
    """The rows and their axis. No axis means that each row is flattened."""
    data = rows_of(value)
    require(axis is None or data.ndim > 1)
    return (data.reshape(len(data), -1), 1) if axis is None else (data, _axis(axis))


def roll(first: Any, value: Any, shift: Any, axis: Any = None) -> Array:
    data, axis = _lines(value, axis)
    return np.roll(data, shift, axis).reshape(-1, *first.shape)


def repeat(first: Any, value: Any, repeats: Any, axis: Any = None) -> Array:
    data, axis = _lines(value, axis)
    return data.repeat(repeats, axis)


def tile(first: Any, value: Any, reps: Any) -> Array:
    return np.tile(aligned(rows_of(value), first.ndim), reps)


def broadcast_to(first: Any, value: Any, shape: Any) -> Array:
    data = aligned(rows_of(value), first.ndim)
    return np.broadcast_to(data, (len(data), *first.shape))


def windows(first: Any, value: Any, window_shape: Any, axis: Any = None) -> Array:
    data = rows_of(value)
    return sliding_window_view(data, window_shape, block_axes(axis, data.ndim - 1))  # type: ignore[call-overload,no-any-return,unused-ignore]


def diff(first: Any, value: Any, n: int = 1, axis: int = -1) -> Array:
    return np.diff(rows_of(value), n, _axis(axis))


def pad(first: Any, value: Any, pad_width: Any, mode: Any = "constant", **named: Any) -> Array:
    require(mode in ("constant", "edge", "reflect", "symmetric", "wrap"))
    require(all(np.ndim(fill) == 0 for fill in named.values()))
    widths = np.broadcast_to(pad_width, (first.ndim, 2)).tolist()
    padded: Array = np.pad(rows_of(value), [(0, 0), *widths], mode, **named)
    return padded


def split(function: Callable[..., Any]) -> Rule:
    def compute(first: Any, value: Any, indices_or_sections: Any, axis: int = 0) -> Any:
        return function(rows_of(value), indices_or_sections, _axis(axis))

    return Rule(compute)


def _parts(values: Any) -> list[Array]:
    require(isinstance(values, (tuple, list)))
    return [rows_of(value) for value in values]


def stack(first: Any, values: Any, axis: int = 0) -> Array:
    return np.stack(_parts(values), _axis(axis))


def concatenate(first: Any, values: Any, axis: Any = 0) -> Array:
    parts = _parts(values)
    if axis is None:  # Python's numbers would then adopt the others' dtype.
        require(not any(type(value) in (int, float) for value in first_of(values, [])))
        return np.concatenate([part.reshape(len(part), -1) for part in parts], 1)
    return np.concatenate(parts, _axis(axis))


def append(first: Any, value: Any, values: Any, axis: Any = None) -> Array:
    parts = [_lines(part, axis) for part in (value, values)]
    return np.concatenate([data for data, _ in parts], parts[0][1])


def hstack(first: Any, values: Any) -> Array:
    return np.concatenate(
        [aligned(part, first.ndim) for part in _parts(values)], min(first.ndim, 2)
    )


def vstack(first: Any, values: Any) -> Array:
    return np.concatenate([aligned(part, first.ndim) for part in _parts(values)], 1)


def side_by_side(first: Any, values: Any) -> Array:
    """For `column_stack` and `dstack`, which join on the last axis."""
    parts = _parts(values)
    require(first.ndim <= 3 and len({part.ndim for part in parts} - {first.ndim + 1}) <= 1)
    return np.concatenate([part.reshape(len(part), *first.shape[:-1], -1) for part in parts], -1)
