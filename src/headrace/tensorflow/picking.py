"""Picking, placing and ordering values."""

import math
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data.ragged import Ragged
from headrace._core.data.spans import offsets_of
from headrace.tensorflow.conversion import alike, array, integers
from headrace.tensorflow.dtypes import as_dtype
from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.making import counts, zero_of
from headrace.tensorflow.ragged_tensor import (
    RaggedTensor,
    as_ragged,
    flat,
    held,
    row_ids,
    take,
    with_flat,
)
from headrace.tensorflow.shaping import axis_of
from headrace.tensorflow.shortcuts import with_shortcut
from headrace.tensorflow.tensor import Tensor
from headrace.tensorflow.wrapping import op

__all__ = [
    "argsort", "boolean_mask", "dynamic_partition", "dynamic_stitch", "gather", "gather_nd",
    "scatter_nd", "searchsorted", "sort", "tensor_scatter_nd_add", "tensor_scatter_nd_max",
    "tensor_scatter_nd_min", "tensor_scatter_nd_sub", "tensor_scatter_nd_update", "unique",
    "unique_with_counts", "unravel_index", "where",
]  # fmt: skip

_BOOL = np.dtype(bool)


def positions(indices: Any) -> Any:
    """NumPy would count a negative one from the end, where TensorFlow refuses it."""
    if indices.dtype.kind not in "iu":
        if indices.size:
            raise DTypeError(f"indices must be integers, got {as_dtype(indices.dtype).name}")
        return indices.astype(np.int64)
    if (least := indices.item(indices.argmin()) if indices.size else 0) < 0:
        raise ValueError(f"indices must not be negative, got {least}")
    return indices


def _gathered_ragged(values: Any, indices: Any, axis: int, batch_dims: int) -> Any:
    if batch_dims or (axis and type(values) is Ragged):
        if axis > max(batch_dims, 1):
            raise ValueError("ragged tensors can be gathered along their first two axes")
        if not batch_dims:
            indices = np.broadcast_to(indices, (len(values), *indices.shape))
        if len(indices.shape) == 1:
            return _gathered_ragged(values, indices[:, None], 1, 1).values
        rows, picks = as_ragged(values), as_ragged(indices)
        if len(rows) != len(picks):
            raise ValueError(f"params has {len(rows)} rows, but indices {len(picks)}")
        if batch_dims > 1:
            inner = _gathered_ragged(rows.values, picks.values, axis - 1, batch_dims - 1)
            return Ragged._of(inner, picks.offsets)
        ids = row_ids(picks).reshape(-1, *[1] * (picks.values.ndim - 1))
        if (positions(picks.values) >= rows.row_lengths()[ids]).any():
            raise ValueError("an index lies beyond the end of its row")
        inner = _gathered_ragged(rows.values, picks.values + rows.offsets[ids], 0, 0)
        return Ragged._of(inner, picks.offsets)
    if axis:
        raise ValueError("ragged indices can only pick along the first axis")
    if type(indices) is Ragged:
        return with_flat(indices, _gathered_ragged(values, flat(indices), 0, 0))
    if type(values) is Ragged and indices.ndim != 1:
        if indices.ndim:
            return _gathered_ragged(values, as_ragged(indices), 0, 0)
        return values[int(positions(indices))]
    return take(values, positions(indices))


@with_shortcut
@op
def gather(
    params: Any, indices: Any, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0
) -> Any:
    values, picks = held(params), held(indices)
    axis = axis_of(batch_dims if axis is None else axis, len(values.shape))
    batch_dims += len(picks.shape) if batch_dims < 0 else 0
    if type(values) is Ragged or type(picks) is Ragged:
        return _gathered_ragged(values, picks, axis, batch_dims)
    if not batch_dims:
        return values.take(positions(picks), axis)
    batch = values.shape[:batch_dims]
    if picks.shape[:batch_dims] != batch or axis < batch_dims:
        raise ValueError(f"the shapes {values.shape} and {picks.shape} do not fit batch_dims")
    rows = math.prod(batch)
    each = np.moveaxis(values, axis, batch_dims)
    each = each.reshape(rows, *each.shape[batch_dims:])
    found = each[
        np.arange(rows)[:, None], positions(picks).reshape(rows, picks.size // (rows or 1))
    ]
    found = np.moveaxis(found, 1, 1 + axis - batch_dims)
    return found.reshape(*values.shape[:axis], *picks.shape[batch_dims:], *values.shape[axis + 1 :])


def _cells(indices: Any) -> tuple[Any, ...]:
    return tuple(np.moveaxis(positions(array(indices)), -1, 0))


@op
def gather_nd(params: Any, indices: Any, batch_dims: int = 0) -> Any:
    batch = np.indices(array(indices).shape[:-1], sparse=True)[:batch_dims]
    return array(params)[(*batch, *_cells(indices))]


def _scattering(combine: Any) -> Any:
    @op
    def tensor_scatter_nd(tensor: Any, indices: Any, updates: Any) -> Any:
        values, cells = array(tensor).copy(), _cells(indices)
        new = array(updates, values.dtype)
        if new.shape != (wanted := (*cells[0].shape, *values.shape[len(cells) :])):
            raise ValueError(f"updates must have the shape {wanted}, got {new.shape}")
        combine(values, cells, new)
        return values

    return tensor_scatter_nd


tensor_scatter_nd_update = _scattering(np.ndarray.__setitem__)
tensor_scatter_nd_add, tensor_scatter_nd_sub = _scattering(np.add.at), _scattering(np.subtract.at)
tensor_scatter_nd_max = _scattering(np.maximum.at)
tensor_scatter_nd_min = _scattering(np.minimum.at)


@op
def scatter_nd(indices: Any, updates: Any, shape: Any) -> Any:
    dtype = array(updates).dtype
    empty = np.full(integers(shape), zero_of(dtype), dtype)
    return tensor_scatter_nd_add(Tensor(empty), indices, updates)


def masked_rows(values: Any, mask: Any) -> Any:
    """Each row without the items for which `mask` is false."""
    if len(mask.shape) == 1:
        if len(mask) != len(values):
            raise ValueError(f"the mask has {len(mask)} items for {len(values)}")
        return take(values, np.flatnonzero(mask))
    rows, kept = as_ragged(values), as_ragged(mask)
    if not np.array_equal(rows.offsets, kept.offsets):
        raise ValueError("the mask's rows differ in length from the tensor's")
    offsets = rows.offsets
    if len(mask.shape) == 2:
        offsets = offsets_of(kept.values.astype(np.int64))[offsets]
    return Ragged._of(masked_rows(rows.values, kept.values), offsets)


@with_shortcut
@op
def boolean_mask(tensor: Any, mask: Any, axis: Any = None) -> Any:
    values, kept = array(tensor), array(mask)
    if not kept.ndim:
        raise ValueError("mask must have an axis")
    if axis is None and kept.dtype.kind == "b":
        return values[kept]
    before = (slice(None),) * (0 if axis is None else axis_of(axis, values.ndim))
    return values[(*before, kept.astype(bool, copy=False))]


@with_shortcut
@op
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if (x is None) != (y is None):
        raise ValueError("give both x and y, or neither")
    if x is None:
        if type(condition) is RaggedTensor:
            cells = condition.to_sparse()._value
            return cells.indices[cells.values.astype(bool)]
        return np.argwhere(array(condition)).astype(np.int64, copy=False)
    for operand in (condition, x, y):
        if type(operand) is RaggedTensor:
            return operand._elementwise(where, condition, x, y)
    return np.where(array(condition, _BOOL), *alike(x, y))


@op
def dynamic_partition(data: Any, partitions: Any, num_partitions: int) -> Any:
    values, parts = array(data), positions(array(partitions))
    if parts.max(initial=0) >= num_partitions:
        raise ValueError(f"partitions must be below {num_partitions}")
    return [values[parts == number] for number in range(num_partitions)]


@op
def dynamic_stitch(indices: Any, data: Any) -> Any:
    places, parts = [positions(array(part)) for part in indices], alike(*data)
    rows = max(int(part.max()) + 1 if part.size else 0 for part in places)
    whole = np.full((rows, *parts[0].shape[places[0].ndim :]), zero_of(parts[0].dtype))
    for place, part in zip(places, parts, strict=True):
        whole[place] = part
    return whole


@op
def unravel_index(indices: Any, dims: Any) -> Any:
    return np.array(np.unravel_index(found := array(indices), integers(dims)), found.dtype)


def ordered(values: Any, axis: int, descending: bool) -> Any:
    """Equal values keep their order."""
    if values.dtype.kind not in "iufV":
        raise DTypeError(f"tensors of {as_dtype(values.dtype).name} cannot be sorted")
    keys = (~values if values.dtype.kind in "iu" else -values) if descending else values
    return keys.argsort(axis_of(axis, values.ndim), kind="stable")


def _descends(direction: str) -> bool:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction must be ASCENDING or DESCENDING, got {direction!r}")
    return direction == "DESCENDING"


@op
def argsort(values: Any, axis: Any = -1, direction: str = "ASCENDING", stable: bool = False) -> Any:
    return ordered(array(values), axis, _descends(direction)).astype(np.int32)


@op
def sort(values: Any, axis: Any = -1, direction: str = "ASCENDING") -> Any:
    found = array(values)
    return np.take_along_axis(found, ordered(found, axis, _descends(direction)), int(axis))


@op
def searchsorted(
    sorted_sequence: Any, values: Any, side: Any = "left", out_type: Any = None
) -> Any:
    edges, wanted = alike(sorted_sequence, values)
    rows = math.prod(edges.shape[:-1])
    pairs = zip(edges.reshape(rows, -1), wanted.reshape(rows, -1), strict=True)
    return counts([np.searchsorted(*pair, side) for pair in pairs], out_type).reshape(wanted.shape)


class Unique(NamedTuple):
    y: Any
    idx: Any


class UniqueWithCounts(NamedTuple):
    y: Any
    idx: Any
    count: Any


@op
def unique_with_counts(x: Any, out_idx: Any = None) -> Any:
    if (values := array(x)).ndim != 1:
        raise ValueError(f"x must be a vector, got the shape {values.shape}")
    numbers: dict[Any, int] = {}
    found = counts([numbers.setdefault(item, len(numbers)) for item in values.tolist()], out_idx)
    distinct = np.fromiter(numbers, values.dtype, len(numbers))
    return UniqueWithCounts(distinct, found, counts(np.bincount(found), out_idx))


def unique(x: Any, out_idx: Any = None, name: Any = None) -> Any:
    return Unique(*unique_with_counts(x, out_idx)[:2])
