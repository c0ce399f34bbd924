"""Sums, extremes and counts along axes and over segments."""

import math
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data.ragged import Ragged
from headrace._core.data.spans import offsets_of
from headrace.tensorflow.conversion import alike, array, integers
from headrace.tensorflow.dtypes import as_dtype, int32, int64
from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.making import counts
from headrace.tensorflow.operators import NUMBERS, REALS
from headrace.tensorflow.picking import ordered, positions
from headrace.tensorflow.ragged_tensor import as_ragged, columns, flat, held, row_ids, with_flat
from headrace.tensorflow.shaping import axis_of, expand_dims
from headrace.tensorflow.shortcuts import with_shortcut
from headrace.tensorflow.tensor import Tensor
from headrace.tensorflow.wrapping import op, wrap

__all__ = [
    "argmax", "argmin", "bincount", "confusion_matrix", "count_nonzero", "cumprod", "cumsum",
    "histogram_fixed_width", "histogram_fixed_width_bins", "invert_permutation", "reduce_all",
    "reduce_any", "reduce_euclidean_norm", "reduce_logsumexp", "reduce_max", "reduce_mean",
    "reduce_min", "reduce_prod", "reduce_std", "reduce_sum", "reduce_variance", "segment_max",
    "segment_mean", "segment_min", "segment_prod", "segment_sum", "top_k", "unsorted_segment_max",
    "unsorted_segment_mean", "unsorted_segment_min", "unsorted_segment_prod",
    "unsorted_segment_sum",
]  # fmt: skip


def _checked(values: Any, kinds: str) -> Any:
    if values.dtype.kind not in kinds:
        raise DTypeError(f"this does not take tensors of {as_dtype(values.dtype).name}")
    return values


def axes_of(axis: Any) -> Any:
    return axis if axis is None or type(axis) is int else tuple(integers(axis))


def _of_nothing(combine: Any, dtype: np.dtype[Any], finite: bool = True) -> Any:
    if combine.identity is not None:
        return combine.identity
    if finite or dtype.kind in "iu":
        return as_dtype(dtype).min if combine is np.maximum else as_dtype(dtype).max
    return -np.inf if combine is np.maximum else np.inf


def _segments(combine: Any, values: Any, ids: Any, count: int) -> Any:
    """Row n combines the rows of `values` whose id is n."""
    if type(values) is Ragged:
        lengths = np.zeros(count, np.int64)
        np.maximum.at(lengths, ids, values.row_lengths())
        offsets = offsets_of(lengths)
        inner_ids = offsets[ids[row_ids(values)]] + columns(values)
        return Ragged._of(_segments(combine, values.values, inner_ids, offsets[-1]), offsets)
    start = _of_nothing(combine, values.dtype)
    combined = np.zeros((count, *values.shape[ids.ndim :]), values.dtype)
    if start:
        combined.fill(start)
    combine.at(combined, ids, values)
    return combined


def _along(combine: Any, value: Any, axis: int) -> Any:
    if type(value) is not Ragged:
        return combine.reduce(value, axis, value.dtype, initial=_of_nothing(combine, value.dtype))
    if axis > 1:
        return Ragged._of(_along(combine, value.values, axis - 1), value.offsets)
    if axis == 1:
        return _segments(combine, value.values, row_ids(value), len(value))
    return _segments(combine, value.values, columns(value), value.row_lengths().max(initial=0))


def _reduction(combine: Any, kinds: str, title: str) -> Any:
    def reduce(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
        value = held(input_tensor)
        dtype, axes = _checked(value, kinds).dtype, axes_of(axis)
        if type(value) is not Ragged:
            if axes is not None and not value.ndim:
                raise ValueError("a scalar has no axis")
            if value.size:
                return combine.reduce(value, axes, dtype, None, bool(keepdims))
            start = _of_nothing(combine, dtype, finite=False)
            return combine.reduce(value, axes, dtype, None, bool(keepdims), initial=start)
        rank = len(value.shape)
        if axes is None:
            whole = reduce(flat(value))
            return whole.reshape([1] * rank) if keepdims else whole
        numbers = sorted(axis_of(number, rank) for number in np.ravel(axes))
        for number in reversed(numbers):
            value = _along(combine, value, number)
        for number in numbers if keepdims else ():
            value = expand_dims(wrap(value), number)._value
        return value

    reduce.__name__ = title
    return op(reduce)


reduce_sum = _reduction(np.add, NUMBERS, "reduce_sum")
reduce_prod = _reduction(np.multiply, NUMBERS, "reduce_prod")
reduce_max = _reduction(np.maximum, REALS, "reduce_max")
reduce_min = _reduction(np.minimum, REALS, "reduce_min")
reduce_all = _reduction(np.logical_and, "b", "reduce_all")
reduce_any = _reduction(np.logical_or, "b", "reduce_any")


@op
@np.errstate(all="ignore")
def reduce_mean(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
    values = _checked(held(input_tensor), NUMBERS)
    if type(values) is Ragged:
        ones = wrap(with_flat(values, np.ones_like(flat(values))))
        return reduce_sum(input_tensor, axis, keepdims) / reduce_sum(ones, axis, keepdims)
    is_whole = values.dtype.kind in "iu"
    # NumPy adds the rows of an outer axis one by one, which in float32 loses digits.
    wide = np.int64 if is_whole else np.result_type(values.dtype, np.float64)
    total = values.sum(axes_of(axis), wide, None, bool(keepdims))
    count = values.size // (total.size or 1)
    mean = np.sign(total) * (abs(total) // count) if is_whole else total / count
    return mean.astype(values.dtype)


@op
def reduce_variance(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
    if type(value := held(input_tensor)) is Ragged:
        mean = reduce_mean(input_tensor, axis, keepdims)
        return reduce_mean(input_tensor * input_tensor, axis, keepdims) - mean * mean
    apart = _checked(value, "fcV") - reduce_mean(Tensor(value), axis, True)._value
    return reduce_mean(Tensor((apart * apart.conj()).real), axis, keepdims)


@op
def reduce_std(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
    variance = reduce_variance(input_tensor, axis, keepdims)._value
    return with_flat(variance, np.sqrt(flat(variance)))


@op
def reduce_euclidean_norm(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
    values = _checked(array(input_tensor), NUMBERS)
    total = reduce_sum(Tensor(values * values.conj()), axis, keepdims)._value
    return np.sqrt(total).astype(values.dtype)


@op
def reduce_logsumexp(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
    values = _checked(array(input_tensor), "f")
    combine: Any = np.logaddexp
    found = combine.reduce(values, axes_of(axis), np.float64, keepdims=bool(keepdims))
    return found.astype(values.dtype)


@op
def count_nonzero(input: Any, axis: Any = None, keepdims: Any = None, dtype: Any = int64) -> Any:
    found = np.count_nonzero(array(input).astype(bool), axes_of(axis), keepdims=bool(keepdims))
    return counts(found, dtype)


@op
def argmax(input: Any, axis: Any = None, output_type: Any = int64) -> Any:
    return counts(_checked(array(input), REALS + "b").argmax(int(axis or 0)), output_type)


@op
def argmin(input: Any, axis: Any = None, output_type: Any = int64) -> Any:
    return counts(_checked(array(input), REALS + "b").argmin(int(axis or 0)), output_type)


class TopKV2(NamedTuple):
    values: Any
    indices: Any


@op
def top_k(input: Any, k: Any = 1, sorted: bool = True, index_type: Any = int32) -> Any:
    order = ordered(values := array(input), -1, descending=True)
    if not 0 <= (k := int(k)) <= values.shape[-1]:
        raise ValueError(f"k must be from 0 to {values.shape[-1]}, got {k}")
    return TopKV2(
        np.take_along_axis(values, order[..., :k], -1), counts(order[..., :k], index_type)
    )


def _running(combine: Any) -> Any:
    @op
    def cumulative(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False) -> Any:
        values = _checked(held(x), NUMBERS)
        axis = axis_of(axis, len(values.shape))
        if type(values) is Ragged:
            dense = cumulative(x.to_tensor(combine.identity), axis, exclusive, reverse)._value
            cells = x.to_sparse()._value.indices
            return with_flat(values, dense[tuple(cells.T)].reshape(flat(values).shape))
        if not (exclusive or reverse):
            return combine.accumulate(values, axis, values.dtype)
        rows = values.swapaxes(0, axis)[:: -1 if reverse else 1]
        totals = combine.accumulate(rows, 0, values.dtype)
        if exclusive:
            totals[1:], totals[:1] = totals[:-1], combine.identity
        return totals[:: -1 if reverse else 1].swapaxes(0, axis)

    return cumulative


cumsum, cumprod = with_shortcut(_running(np.add), "cumsum"), _running(np.multiply)


def _unsorted(combine: Any) -> Any:
    @op
    def unsorted_segment(data: Any, segment_ids: Any, num_segments: Any) -> Any:
        values, ids = _checked(array(data), NUMBERS), array(segment_ids)
        if values.shape[: ids.ndim] != ids.shape:
            raise ValueError(f"the shape {values.shape} must begin with that of segment_ids")
        if ids.size and ids.item(ids.argmin()) < 0:
            values, ids = values[ids >= 0], ids[ids >= 0]
        return _segments(combine, values, ids, int(num_segments))

    return unsorted_segment


unsorted_segment_sum = with_shortcut(_unsorted(np.add), "unsorted_segment_sum")
unsorted_segment_prod = _unsorted(np.multiply)
unsorted_segment_max, unsorted_segment_min = _unsorted(np.maximum), _unsorted(np.minimum)


@op
def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: Any) -> Any:
    sizes = unsorted_segment_sum(np.ones_like(array(data)), segment_ids, num_segments)._value
    return unsorted_segment_sum(data, segment_ids, num_segments) / np.maximum(sizes, 1)


def _sorted(unsorted: Any, of_nothing: int | None = 0) -> Any:
    @op
    def segment(data: Any, segment_ids: Any) -> Any:
        ids = array(segment_ids)
        if ids.ndim != 1 or np.count_nonzero(ids[1:] < ids[:-1]) or (ids.size and ids[0] < 0):
            raise ValueError("segment_ids must be a sorted vector, and none may be negative")
        found = unsorted(data, segment_ids, ids.item(-1) + 1 if ids.size else 0)._value
        if of_nothing is not None:
            found = found.astype(array(data).dtype)
            found[np.bincount(ids) == 0] = of_nothing
        return found

    return segment


segment_sum = with_shortcut(_sorted(unsorted_segment_sum, None), "segment_sum")
segment_prod = _sorted(unsorted_segment_prod, None)
segment_max, segment_min = _sorted(unsorted_segment_max), _sorted(unsorted_segment_min)
segment_mean = _sorted(unsorted_segment_mean)


@op
def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = int32,
    axis: Any = None,
    binary_output: bool = False,
) -> Any:
    value = held(arr)
    bins = positions(flat(value)).ravel()
    width = max(int(bins.max()) + 1 if bins.size else 0, int(minlength or 0))
    width = width if maxlength is None else min(width, int(maxlength))
    by_row = axis == -1 and len(value.shape) == 2
    rows = row_ids(as_ragged(value)) if by_row else np.zeros(len(bins), np.int64)
    amounts = (
        np.ones(len(bins), np.dtype(dtype)) if weights is None else flat(held(weights)).ravel()
    )
    totals = np.zeros((len(value) if by_row else 1, width), amounts.dtype)
    kept = bins < width
    (np.maximum if binary_output else np.add).at(totals, (rows[kept], bins[kept]), amounts[kept])
    return totals if by_row else totals[0]


@op
def confusion_matrix(
    labels: Any, predictions: Any, num_classes: Any = None, weights: Any = None, dtype: Any = int32
) -> Any:
    cells = positions(np.array([array(labels), array(predictions)], np.int64))
    size = cells.max(initial=-1) + 1 if num_classes is None else int(num_classes)
    matrix = np.zeros((size, size), np.dtype(dtype))
    np.add.at(matrix, tuple(cells), 1 if weights is None else array(weights).astype(matrix.dtype))
    return matrix


@op
def histogram_fixed_width_bins(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = int32
) -> Any:
    found, (low, high) = alike(values, value_range)
    if not (low < high and int(nbins) > 0):
        raise ValueError("value_range must rise, and nbins must be positive")
    step = (float(high) - float(low)) / int(nbins)
    return counts(
        np.clip((np.maximum(found, low) - low) / np.float64(step), 0, int(nbins) - 1), dtype
    )


@op
def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = int32
) -> Any:
    bins = histogram_fixed_width_bins(values, value_range, nbins)._value
    return counts(np.bincount(bins.ravel(), minlength=int(nbins)), dtype)


@op
def invert_permutation(x: Any) -> Any:
    order = (values := array(x)).argsort()
    if not np.array_equal(values[order], np.arange(math.prod(values.shape))):
        raise ValueError("x must be a permutation")
    return order.astype(values.dtype)
