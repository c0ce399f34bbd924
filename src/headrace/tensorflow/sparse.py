"""`tf.sparse`."""

from typing import Any

import numpy as np

from headrace._core.data.sparse import Sparse
from headrace.tensorflow import reductions
from headrace.tensorflow.conversion import alike, array, integers
from headrace.tensorflow.making import zero_of
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.shaping import axis_of
from headrace.tensorflow.sparse_tensor import SparseTensor as SparseTensor
from headrace.tensorflow.tensor import Tensor
from headrace.tensorflow.wrapping import op


def _cells(value: Any) -> Sparse:
    if not isinstance(value, SparseTensor):
        raise TypeError(f"expected a SparseTensor, got a {type(value).__name__}")
    return value._value


def _sorted(indices: Any, values: Any, shape: Any) -> Sparse:
    order = np.lexsort(indices.T[::-1])
    return Sparse._of(indices[order], values[order], np.array(shape, np.int64))


@op
def to_dense(sp_input: Any, default_value: Any = None, validate_indices: bool = True) -> Any:
    cells = _cells(sp_input)
    fill = zero_of(cells.dtype) if default_value is None else array(default_value, cells.dtype)
    if len(cells.shape) == 1 and np.array_equal(cells.indices[:, 0], np.arange(cells.shape[0])):
        return cells.values  # As a `VarLenFeature` is.
    return cells.to_dense(fill[()])


@op
def from_dense(tensor: Any) -> Any:
    filled = (values := array(tensor)) != zero_of(values.dtype)
    return Sparse(np.argwhere(filled), values[filled], np.array(values.shape))


@op
def reorder(sp_input: Any) -> Any:
    return _sorted(*_cells(sp_input)._parts())


@op
def reshape(sp_input: Any, shape: Any) -> Any:
    cells = _cells(sp_input)
    sizes = np.broadcast_to(0, cells.shape).reshape(integers(shape)).shape
    places = np.ravel_multi_index(tuple(cells.indices.T), cells.shape)
    return Sparse._of(np.stack(np.unravel_index(places, sizes), 1), cells.values, np.array(sizes))


@op
def reset_shape(sp_input: Any, new_shape: Any = None) -> Any:
    cells = _cells(sp_input)
    tight = cells.indices.max(axis=0, initial=-1) + 1
    return Sparse(cells.indices, cells.values, tight if new_shape is None else integers(new_shape))


@op
def expand_dims(sp_input: Any, axis: Any = None) -> Any:
    indices, values, shape = _cells(sp_input)._parts()
    axis = axis_of(-1 if axis is None else axis, len(shape) + 1)
    return Sparse._of(np.insert(indices, axis, 0, 1), values, np.insert(shape, axis, 1))


@op
def transpose(sp_input: Any, perm: Any = None) -> Any:
    indices, values, shape = _cells(sp_input)._parts()
    axes = np.arange(len(shape))[::-1] if perm is None else integers(perm)
    return _sorted(indices[:, axes], values, shape[axes])


@op
def retain(sp_input: Any, to_retain: Any) -> Any:
    cells, kept = _cells(sp_input), array(to_retain, bool)
    return Sparse._of(cells.indices[kept], cells.values[kept], cells.dense_shape)


@op
def slice(sp_input: Any, start: Any, size: Any) -> Any:
    indices, values, shape = _cells(sp_input)._parts()
    first = np.array(integers(start))
    sizes = np.clip(shape - first, 0, integers(size))
    kept = ((indices >= first) & (indices < first + sizes)).all(axis=1)
    return Sparse._of(indices[kept] - first, values[kept], sizes)


@op
def concat(axis: Any, sp_inputs: Any, expand_nonconcat_dims: bool = False) -> Any:
    parts = list(map(_cells, sp_inputs))
    shapes = np.array([part.dense_shape for part in parts])
    along = np.arange(shapes.shape[1]) == axis_of(axis, shapes.shape[1])
    if not expand_nonconcat_dims and (shapes != shapes[0])[:, ~along].any():
        raise ValueError(f"the shapes {shapes.tolist()} differ in another axis")
    starts = (shapes.cumsum(axis=0) - shapes) * along
    indices = np.concatenate([p.indices + start for p, start in zip(parts, starts, strict=True)])
    values = np.concatenate(alike(*(Tensor(part.values) for part in parts)))
    return _sorted(indices, values, np.where(along, shapes.sum(axis=0), shapes.max(axis=0)))


@op
def fill_empty_rows(sp_input: Any, default_value: Any) -> Any:
    indices, values, shape = _cells(sp_input)._parts()
    is_empty = np.bincount(indices[:, 0], minlength=shape[0]) == 0
    added = np.zeros((is_empty.sum(), len(shape)), np.int64)
    added[:, 0] = np.flatnonzero(is_empty)
    values = np.append(values, np.repeat(array(default_value, values.dtype), len(added)))
    return _sorted(np.concatenate([indices, added]), values, shape), is_empty


@op
def to_indicator(sp_input: Any, vocab_size: Any) -> Any:
    indices, values, shape = _cells(sp_input)._parts()
    present = np.zeros((*shape[:-1], int(vocab_size)), bool)
    present[(*indices.T[:-1], values)] = True
    return present


def map_values(op: Any, *args: Any, **kwargs: Any) -> Any:
    first = next(value for value in (*args, *kwargs.values()) if isinstance(value, SparseTensor))

    def values(value: Any) -> Any:
        return value.values if isinstance(value, SparseTensor) else value

    return first.with_values(op(*map(values, args), **{k: values(v) for k, v in kwargs.items()}))


def reduce_sum(sp_input: Any, axis: Any = None, keepdims: Any = None, name: Any = None) -> Any:
    return reductions.reduce_sum(to_dense(sp_input), axis, keepdims)


__getattr__ = out_of_scope(__name__)
