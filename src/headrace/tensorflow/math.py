"""`tf.math`."""

import functools
import math as scalar
import operator
from typing import Any

import numpy as np

from headrace.tensorflow.conversion import array
from headrace.tensorflow.operators import (
    ARITHMETIC,
    COMPARISONS,
    NUMBERS,
    REALS,
    SIGNS,
    binary,
    unary,
)
from headrace.tensorflow.ragged_tensor import RaggedTensor
from headrace.tensorflow.reductions import *  # noqa: F403
from headrace.tensorflow.reductions import axes_of
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Tensor, Value
from headrace.tensorflow.wrapping import op

_FLOATS, _INEXACT = "fV", "fcV"


def _floating(compute: Any, kinds: str = _INEXACT) -> Any:
    return unary(compute, kinds, compute.__name__)


def _by_python(function: Any, title: str) -> Any:
    """For the functions that NumPy lacks."""
    each = np.vectorize(function, [np.float64])
    return unary(lambda x: each(x).astype(x.dtype), _FLOATS, title)


def _or_zero(compute: Any, operand: int, title: str) -> Any:
    """Zero wherever that operand is, whatever the other."""
    return binary(lambda *xy: np.where(xy[operand] == 0, 0, compute(*xy)), _INEXACT, title)


def _paired(real: Any, imag: Any) -> Any:
    parts = np.stack(np.broadcast_arrays(real, imag), axis=-1)
    return parts.view(np.result_type(real, np.complex64))[..., 0]


add, subtract, multiply = ARITHMETIC["add"], ARITHMETIC["sub"], ARITHMETIC["mul"]
truediv, floordiv, pow = ARITHMETIC["truediv"], ARITHMETIC["floordiv"], ARITHMETIC["pow"]
mod = floormod = ARITHMETIC["mod"]
less, less_equal, equal = COMPARISONS["lt"], COMPARISONS["le"], COMPARISONS["eq"]
greater, greater_equal, not_equal = COMPARISONS["gt"], COMPARISONS["ge"], COMPARISONS["ne"]
negative, abs = SIGNS["neg"], SIGNS["abs"]
maximum, minimum = binary(np.maximum, REALS, "maximum"), binary(np.minimum, REALS, "minimum")
logical_and = binary(operator.and_, "b", "logical_and")
logical_or = binary(operator.or_, "b", "logical_or")
logical_xor = binary(operator.xor, "b", "logical_xor")
logical_not = unary(np.logical_not, "b", "logical_not")
squared_difference = binary(lambda x, y: np.square(x - y), NUMBERS, "squared_difference")
truncatemod = binary(np.fmod, REALS, "truncatemod")
truncatediv = binary(lambda x, y: (x - np.fmod(x, y)) // y, REALS, "truncatediv")
divide_no_nan = _or_zero(np.divide, 1, "divide_no_nan")
multiply_no_nan = _or_zero(np.multiply, 1, "multiply_no_nan")
xdivy = _or_zero(np.divide, 0, "xdivy")
xlogy = _or_zero(lambda x, y: x * np.log(y), 0, "xlogy")
_atan2 = binary(np.arctan2, _FLOATS, "atan2")
_complex = binary(_paired, "f", "complex")

sqrt, exp, expm1, log, log1p = map(_floating, (np.sqrt, np.exp, np.expm1, np.log, np.log1p))
sin, cos, tan, sinh, cosh, tanh = map(
    _floating, (np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh)
)
asin, acos, atan = map(_floating, (np.asin, np.acos, np.atan))
asinh, acosh, atanh = map(_floating, (np.asinh, np.acosh, np.atanh))
floor, ceil, rint = (_floating(compute, _FLOATS) for compute in (np.floor, np.ceil, np.rint))
is_nan, is_inf, is_finite = (_floating(test, _FLOATS) for test in (np.isnan, np.isinf, np.isfinite))
square, sign, conj = (_floating(compute, NUMBERS) for compute in (np.square, np.sign, np.conj))
real, imag = _floating(np.real, NUMBERS), _floating(np.imag, NUMBERS)
angle, reciprocal = _floating(np.angle), _floating(np.reciprocal)
round = unary(lambda x: x if x.dtype.kind in "iu" else np.rint(x), REALS, "round")
rsqrt = unary(lambda x: 1 / np.sqrt(x), _INEXACT, "rsqrt")
sigmoid = unary(lambda x: 1 / (1 + np.exp(-x)), _INEXACT, "sigmoid")
softplus = unary(lambda x: np.logaddexp(x, 0), _FLOATS, "softplus")
log_sigmoid = unary(lambda x: -np.logaddexp(-x, 0), _FLOATS, "log_sigmoid")
erf, erfc = _by_python(scalar.erf, "erf"), _by_python(scalar.erfc, "erfc")
lgamma = _by_python(lambda x: scalar.inf if x <= 0 == x % 1 else scalar.lgamma(x), "lgamma")


def divide(x: Any, y: Any, name: Any = None) -> Any:
    return truediv(x, y)


def atan2(y: Any, x: Any, name: Any = None) -> Any:
    return _atan2(y, x)


def complex(real: Any, imag: Any, name: Any = None) -> Any:
    return _complex(real, imag)


def scalar_mul(scalar: Any, x: Any, name: Any = None) -> Any:
    return multiply(x, scalar)


@op
def add_n(inputs: Any) -> Any:
    parts = [part if isinstance(part, Value) else Tensor(array(part)) for part in inputs]
    if len({part.shape for part in parts}) != 1:
        raise ValueError("inputs must be tensors of one shape")
    return functools.reduce(add, parts)


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: Any = None) -> Any:
    values = t if type(t) is Tensor or type(t) is RaggedTensor else Tensor(array(t))
    return maximum(minimum(values, clip_value_max), clip_value_min)


@op
def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None) -> Any:
    most = array(clip_norm, (values := array(t)).dtype)
    norms = np.sqrt(np.square(values).sum(axes_of(axes), keepdims=True))
    return values * most / np.maximum(norms, most)


@op
def l2_normalize(x: Any, axis: Any = None, epsilon: Any = 1e-12) -> Any:
    squares = np.square(values := array(x)).sum(axes_of(axis), keepdims=True)
    return values / np.sqrt(np.maximum(squares, float(epsilon)))


@op
def log_softmax(logits: Any, axis: Any = None) -> Any:
    values, axis = array(logits), -1 if axis is None else int(axis)
    lowered = values - values.max(axis, keepdims=True, initial=-np.inf)
    return subtract(Tensor(lowered), log(Tensor(np.exp(lowered).sum(axis, keepdims=True))))


def softmax(logits: Any, axis: Any = None, name: Any = None) -> Any:
    return exp(log_softmax(logits, axis))


__getattr__ = out_of_scope(__name__)
