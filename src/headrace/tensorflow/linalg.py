"""The basics of `tf.linalg`."""

from typing import Any

import numpy as np

from headrace.tensorflow.conversion import alike, array, integers
from headrace.tensorflow.making import eye as eye
from headrace.tensorflow.math import l2_normalize as l2_normalize
from headrace.tensorflow.operators import ARITHMETIC
from headrace.tensorflow.reductions import axes_of
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Tensor
from headrace.tensorflow.wrapping import op


def _turned(matrix: Any, transposed: bool, adjoint: bool) -> Tensor:
    matrix = matrix.conj() if adjoint else matrix
    return Tensor(matrix.swapaxes(-1, -2) if transposed or adjoint else matrix)


@op
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Any:
    a, b = alike(a, b)
    product = ARITHMETIC["matmul"]
    return product(_turned(a, transpose_a, adjoint_a), _turned(b, transpose_b, adjoint_b))


@op
def matvec(a: Any, b: Any, transpose_a: bool = False, adjoint_a: bool = False) -> Any:
    a, b = alike(a, b)
    return matmul(a, b[..., None], transpose_a, False, adjoint_a)[..., 0]


@op
def matrix_transpose(a: Any, conjugate: bool = False) -> Any:
    return _turned(array(a), True, conjugate)


@op
def einsum(equation: str, *inputs: Any, optimize: Any = None) -> Any:
    return np.einsum(equation, *alike(*inputs))


@op
def tensordot(a: Any, b: Any, axes: Any) -> Any:
    a, b = alike(a, b)
    return np.tensordot(a, b, list(map(integers, axes)) if np.iterable(axes) else int(axes))  # type: ignore[arg-type]


@op
def cross(a: Any, b: Any) -> Any:
    return np.linalg.cross(*alike(a, b))


@op
def norm(tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None) -> Any:
    values, order = array(tensor), None if ord in ("euclidean", "fro") else ord
    if axis is None:
        found = np.linalg.norm(values.ravel(), order)
        return found.reshape([1] * values.ndim) if keepdims else found
    return np.linalg.norm(values, order, axes_of(axis), bool(keepdims))


@op
def normalize(tensor: Any, ord: Any = "euclidean", axis: Any = None) -> Any:
    norms = norm(tensor, ord, axis, True)
    return Tensor(array(tensor)) / norms, norms


@op
def inv(input: Any, adjoint: bool = False) -> Any:
    return np.linalg.inv(_turned(array(input), False, adjoint)._value)


@op
def det(input: Any) -> Any:
    return np.linalg.det(array(input))


@op
def solve(matrix: Any, rhs: Any, adjoint: bool = False) -> Any:
    matrix, rhs = alike(matrix, rhs)
    return np.linalg.solve(_turned(matrix, False, adjoint)._value, rhs)


@op
def trace(x: Any) -> Any:
    return np.trace(values := array(x), 0, -2, -1, values.dtype)


@op
def diag(diagonal: Any) -> Any:
    values = array(diagonal)
    matrices, along = np.zeros((*values.shape, values.shape[-1]), values.dtype), values.shape[-1]
    matrices[..., range(along), range(along)] = values
    return matrices


@op
def diag_part(input: Any) -> Any:
    return array(input).diagonal(0, -2, -1).copy()


@op
def band_part(input: Any, num_lower: Any, num_upper: Any) -> Any:
    values, lower, upper = array(input), int(num_lower), int(num_upper)
    below = np.subtract.outer(*map(np.arange, values.shape[-2:]))
    inside = ((below <= lower) | (lower < 0)) & ((-below <= upper) | (upper < 0))
    return np.where(inside, values, values.dtype.type(0))


__getattr__ = out_of_scope(__name__)
