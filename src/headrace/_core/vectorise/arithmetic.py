"""Rules that compute: element by element, and over axes. Each states when its bits are a row's."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from headrace._core.data.elements import Array
from headrace._core.vectorise.stand_ins import (
    TRACE,
    Inexact,
    Rule,
    StandIn,
    Unsupported,
    first_of,
    is_python,
    varies,
)

_MAY_OVERFLOW = (np.add, np.subtract, np.multiply, np.negative, np.absolute)


def require(condition: object) -> None:
    if not condition:
        raise Inexact


def rows_of(value: Any, dtype: Any = None) -> Array:
    """An array, number or nested list, with the hidden axis first."""
    if not varies(value):
        same = np.asarray(first_of(value, []), dtype)
        return same[None].repeat(TRACE.get().rows, axis=0)
    if isinstance(value, StandIn):
        require(value.data.dtype != object)
        data: Array = value.data
        return data if dtype is None else converted(data, dtype)
    model = np.asarray(first_of(value, []), dtype)
    data = np.empty((TRACE.get().rows, *model.shape), model.dtype)
    for index, item in enumerate(value):
        data[:, index] = rows_of(item, model.dtype) if varies(item) else model[index]
    return data


def _is_within(data: Array, low: float, high: float) -> bool:
    least, most = np.minimum.reduce(data, None), np.maximum.reduce(data, None)
    return bool(low <= least.item() and most.item() <= high)


@functools.cache
def _span(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The range of an integer dtype, as far as float64 holds it exactly."""
    return max(np.iinfo(dtype).min, -(2**52)), min(np.iinfo(dtype).max, 2**52)


def converted(data: Array, dtype: Any, *, wraps: bool = False) -> Array:
    """`data` as `dtype`, if all of NumPy's ways to convert a number agree on it.

    Out of range, assigning a scalar raises, and casting a float depends on the instruction used.
    """
    source, target = data.dtype, np.dtype(dtype)
    if source == target:
        return data
    if target.kind in "iu":
        if not np.can_cast(source, target) and (source.kind == "f" or not wraps):
            require(_is_within(data, *_span(target)))
    elif target.kind == "f" and source.kind in "iu" and source.itemsize == 8 and not wraps:
        require(_is_within(data, -(2**53), 2**53))  # A scalar is rounded to float64 on the way.
    return data.astype(target)


def aligned(data: Array, ndim: int) -> Array:
    """`data` with axes added after the hidden one, as broadcasting to `ndim` would add them."""
    missing = ndim + 1 - data.ndim
    return data[(slice(None), *[None] * missing)] if missing else data


def operands_of(first: Any, values: tuple[Any, ...]) -> list[Any]:
    """Operands that broadcast and promote over a block as they do in a row."""
    operands = []
    for value in values:
        if not varies(value):
            operands.append(first_of(value, []))
            continue
        data = rows_of(value)
        if isinstance(value, StandIn) and is_python(value.first):  # It adopts the others' dtype.
            firsts = first_of(values, [])
            require(not any(isinstance(one, (tuple, list)) for one in firsts))
            data = converted(data, np.result_type(*firsts))
        operands.append(aligned(data, first.ndim))
    return operands


def _has_nan(value: Any) -> bool:
    if type(value) in (int, float):
        return bool(value != value)
    array = np.asarray(value)
    return array.dtype.kind == "f" and math.isnan(np.maximum.reduce(array, None))


def _has_negative_zero(value: Any) -> bool:
    array = np.asarray(value)
    return array.dtype.kind == "f" and bool((np.signbit(array) & (array == 0)).any())


def _widened(operand: Any, first: Any) -> Any:
    """A constant as large as a row, since NumPy is slow along a last axis of a few values."""
    if type(operand) is np.ndarray and operand.ndim <= first.ndim and 1 < operand.size < first.size:
        wide = np.empty_like(first, operand.dtype)
        wide[...] = operand
        return wide
    return operand


def exact(ufunc: np.ufunc) -> Rule:
    """For a function with one right answer, which every loop of NumPy's therefore gives."""

    def compute(first: Any, *values: Any, out: Array | None = None) -> Any:
        require(len(values) == ufunc.nin)
        operands = operands_of(first, values)
        if ufunc in (np.add, np.multiply) and first.dtype.kind == "f":
            # Which of two NaNs survives depends on the loop.
            small, large = sorted(operands, key=lambda operand: getattr(operand, "size", 0))
            require(not (_has_nan(small) and _has_nan(large)))
        return ufunc(*[_widened(operand, first) for operand in operands], out=out)

    return Rule(compute, ufunc.nin, takes_out=True)


def _require_same_loop(first: Any, operands: list[Any]) -> None:
    """Reversed arrays, and strided ones of float16, get another approximation than others."""
    require(first.dtype != np.float16)
    for operand in operands:
        require(min(getattr(operand, "strides", ()), default=0) >= 0)


def approximate(ufunc: np.ufunc) -> Rule:
    def compute(first: Any, *values: Any) -> Any:
        require(len(values) == ufunc.nin)
        operands = operands_of(first, values)
        _require_same_loop(first, operands)
        return ufunc(*operands)

    return Rule(compute, ufunc.nin)


def power(function: Callable[..., Any]) -> Rule:
    def compute(first: Any, base: Any, exponent: Any) -> Any:
        require(not is_python(first))
        operands = operands_of(first, (base, exponent))
        require(function is np.power or first.ndim)  # `**` on scalars calls the C library.
        if first.dtype.kind == "f":
            _require_same_loop(first, operands)
            # A loop with a single exponent takes short cuts, so both or neither must have one.
            if varies(exponent):
                require(np.isscalar(operands[0]) and first.size > 1)
                require(operands[1][0].flags.c_contiguous)
            else:
                require(np.isscalar(operands[1]) and isinstance(base, StandIn))
                require(not is_python(base.first))
        return function(*operands)

    return Rule(compute, 2)


def operation(ufunc: np.ufunc) -> Rule:
    """For an operator. On scalars it has code of its own, which warns where arrays do not."""
    on_arrays = exact(ufunc).compute

    def compute(first: Any, *values: Any, out: Array | None = None) -> Any:
        require(not is_python(first))
        if not first.ndim:
            if first.dtype.kind in "iu" and ufunc in _MAY_OVERFLOW:
                unbounded = ufunc(*operands_of(first, values), dtype=np.float64)
                require(_is_within(unbounded, *_span(first.dtype)))
            elif ufunc in (np.floor_divide, np.remainder):
                divisor = operands_of(first, values)[1]
                is_positive = divisor > 0 if type(divisor) is int else np.min(divisor) > 0
                require(first.dtype.kind in "iu" and is_positive)
        return on_arrays(first, *values, out=out)

    return Rule(compute, ufunc.nin, takes_out=True)


def extreme(ufunc: np.ufunc) -> Rule:
    """For `maximum` and the like. Between 0 and -0, or two NaNs, the choice depends on the loop."""

    def compute(first: Any, one: Any, other: Any) -> Any:
        operands = operands_of(first, (one, other))
        if first.dtype.kind == "f":
            small, large = sorted(operands, key=lambda operand: getattr(operand, "size", 0))
            require(not _has_nan(small))
            if not np.all(small):
                require(not (_has_negative_zero(small) or _has_negative_zero(large)))
        return ufunc(*operands)

    return Rule(compute, 2)


def where(first: Any, condition: Any, one: Any, other: Any) -> Any:
    return np.where(*operands_of(first, (condition,)), *operands_of(first, (one, other)))


def clip(first: Any, value: Any, *bounds: Any, **named: Any) -> Any:
    require(len(bounds) <= 2 and named.keys() <= {"min", "max", "a_min", "a_max"})
    if first.dtype.kind == "f":  # Bounds that are arrays take a loop that treats -0 differently.
        require(all(np.ndim(bound) == 0 or np.all(bound) for bound in (*bounds, *named.values())))
        require(not any(_has_nan(bound) for bound in (*bounds, *named.values())))
    named = {name.removeprefix("a_"): bound for name, bound in named.items()}
    return aligned(rows_of(value), first.ndim).clip(*bounds, **named)


def by_value(function: Callable[..., Any]) -> Rule:
    """For a function of each value alone, whose other arguments are settings."""

    def compute(first: Any, value: Any, setting: Any = ..., **settings: Any) -> Any:
        require("copy" not in settings and isinstance(value, StandIn))
        require(not is_python(value.first) and (setting is ... or function is not np.nan_to_num))
        return function(rows_of(value), *[setting] * (setting is not ...), **settings)

    return Rule(compute)


def isin(first: Any, value: Any, known: Any) -> Any:
    """NumPy picks its method by the number of values, and may compare in a common dtype."""
    require(isinstance(value, StandIn))
    data, known = rows_of(value), np.asarray(known)
    kinds = {data.dtype.kind, known.dtype.kind}
    is_whole = kinds <= set("biu") and np.result_type(data, known).kind != "f"
    if kinds == {"i", "u"} and not is_whole:  # Such as uint64 ids and a list of Python's integers.
        require(known.size and _is_within(known, -(2**52), 2**52))
        return np.isin(data.astype(np.float64), known.astype(np.float64))  # None rounds to these.
    require(is_whole or kinds == {"f"})
    return np.isin(data, known)


def digitize(first: Any, value: Any, bins: Any, *, right: Any = False) -> Any:
    require(isinstance(value, StandIn) and not is_python(value.first) and not _has_nan(bins))
    return np.digitize(rows_of(value), bins, right)


def searchsorted(first: Any, edges: Any, value: Any, side: Any = "left") -> Any:
    require(not varies(edges))
    edges = np.asarray(first_of(edges, []))
    require((edges[:-1] <= edges[1:]).all())  # Each search starts from where the last one ended.
    return np.searchsorted(edges, rows_of(value), side)


def cast(first: Any, value: Any, dtype: Any = None, *, copy: Any = True) -> Array:
    """For `astype`, `array`, `copy` and the scalar types. `first` tells whether to copy."""
    if isinstance(value, StandIn) and type(value.first) is np.ndarray:
        return converted(value.data, first.dtype, wraps=True)
    return rows_of(value, first.dtype)


def python_number(first: Any, value: Any) -> Array:
    return rows_of(value, np.asarray(first).dtype if type(first) is not int else np.int64)


def block_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    axes = range(ndim) if axis is None else normalize_axis_tuple(axis, ndim)
    return tuple(axis + 1 for axis in axes)


def reduction(function: Callable[..., Any]) -> Rule:
    def compute(first: Any, value: Any, axis: Any = None, **settings: Any) -> Any:
        data = rows_of(value)
        require(data.ndim > 1 and settings.keys() <= {"keepdims", "ddof"})
        is_float = first.dtype.kind == "f"
        if is_float and function not in (np.min, np.max):
            # Rounding follows the order of the additions. That is a row's if the block is in C
            # order and is not cast in pieces. Small whole numbers add up exactly.
            require(data[0].flags.c_contiguous and data.dtype != np.float16)
            require(data.dtype.itemsize < 8 or data.dtype.kind == "f" or _is_small(data))
            data = np.ascontiguousarray(data)
        result = function(data, axis=block_axes(axis, data.ndim - 1), **settings)
        require(not _has_nan(result))
        if is_float and function in (np.min, np.max) and not result.all():
            require(not _has_negative_zero(data))
        return result

    return Rule(compute)


def _is_small(data: Array) -> bool:
    return _is_within(data, -(2**32), 2**32)


def with_enough_values(spread: Callable[..., Any]) -> Callable[..., Any]:
    """`std` or `var`, which would warn if `ddof` left nothing to divide by."""

    def checked(value: Any, axis: Any = None, *, ddof: Any = 0, **settings: Any) -> Any:
        shape = (1, *np.shape(value))
        if ddof and ddof >= math.prod(shape[at] for at in block_axes(axis, len(shape) - 1)):
            raise Unsupported("has too few values for its ddof")
        return spread(value, axis, ddof=ddof, **settings)

    return checked


def along_axis(function: Callable[..., Any], default: int | None) -> Rule:
    """For a function of each line along one axis. With no axis, a row is one line."""

    def compute(first: Any, value: Any, axis: Any = default, **settings: Any) -> Any:
        data = rows_of(value)
        require(settings.keys() <= {"kind", "keepdims"})
        lines = data.reshape(len(data), -1) if axis is None else data
        result = function(lines, axis=block_axes(axis, lines.ndim - 1)[0], **settings)
        require(not _has_nan(result))
        return result.reshape(len(data), *first.shape)

    return Rule(compute)


def matmul(first: Any, left: Any, right: Any) -> Any:
    """A stack of products, each by the routine that a row uses. One large product would differ."""
    require(isinstance(left, StandIn) and isinstance(right, StandIn))
    require(left.first.dtype == right.first.dtype and max(left.first.ndim, right.first.ndim) <= 2)
    require(left.first.flags.forc and right.first.flags.forc)
    one, other = (side.first[None] if side.data is None else side.data for side in (left, right))
    one = one[:, None] if one.ndim == 2 else one
    other = other[..., None] if other.ndim == 2 else other
    return operator.matmul(one, other).reshape(-1, *first.shape)


def norm(first: Any, value: Any) -> Any:
    """A row's norm is the root of a dot product, which `norm(axis=1)` is not."""
    data = rows_of(value)
    require(data.dtype in (np.float32, np.float64) and data[0].flags.c_contiguous)
    lines = data.reshape(len(data), -1)
    result = np.sqrt(np.vecdot(lines, lines))
    require(not _has_nan(result))
    return result
