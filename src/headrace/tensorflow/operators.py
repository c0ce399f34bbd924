"""Functions of each value in one tensor or two, and Python's operators on tensors."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from headrace._core.data._native import binary_shortcut, dividing_shortcut, unary_shortcut
from headrace.tensorflow.conversion import alike, array, converted
from headrace.tensorflow.draws import row
from headrace.tensorflow.dtypes import as_dtype
from headrace.tensorflow.errors import DTypeError, InvalidArgumentError
from headrace.tensorflow.shortcuts import ufunc_rule
from headrace.tensorflow.tensor import OBJECT, Function, Tensor

_new = object.__new__


@np.errstate(all="ignore")
def quietly(compute: Function, *arguments: Any) -> Any:
    """TensorFlow never warns of an overflow. A pipeline's functions run in this state already."""
    return compute(*arguments)


def _true_divide(x: Any, y: Any) -> Any:
    if x.dtype.kind in "iu":
        dtype = np.float32 if x.dtype.itemsize < 4 else np.float64
        x, y = x.astype(dtype), y.astype(dtype)
    return x / y


def _dividing(divide: Function, ufunc: Function, title: str) -> Function:
    def checked(x: Any, y: Any) -> Any:
        if y.dtype.kind in "iu":
            if not (y.all() if y.ndim else y):
                raise ValueError("integer division by zero")
            return divide(x, y)
        # NumPy's own 1 // 0.1 is 9.
        return np.floor(x / y) if divide is operator.floordiv else divide(x, y)

    return binary(checked, REALS, title, ufunc_rule(ufunc, "i"), dividing_shortcut)


# Beyond so many products OpenBLAS wakes its threads, which then spin between one row and the next.
_ONE_THREAD = 2**18


def _matmul(x: Any, y: Any) -> Any:
    if x.ndim < 2 or y.ndim < 2:
        raise ValueError(f"matrices need two axes, got the shapes {x.shape} and {y.shape}")
    rows = _ONE_THREAD // (y.size or 1)
    if x.ndim > 2 or y.ndim > 2 or not 8 <= rows < len(x):
        return x @ y
    return np.concatenate([x[start : start + rows] @ y for start in range(0, len(x), rows)])


_SCALARS = {int, float}
NUMBERS, REALS = "iufcV", "iufV"  # Kinds of dtype. That of bfloat16 is V.


@functools.lru_cache(256, typed=True)
def _operand(number: float, dtype: np.dtype[Any]) -> Any:
    """Beside an array, NumPy takes this faster than a scalar. Not for zero: -0.0 equals it."""
    return np.asarray(converted(number, dtype))


def binary(
    compute: Function,
    kinds: str,
    title: str,
    rule: Any = None,
    shortcut: Function = binary_shortcut,
) -> Function:
    """A function of two tensors with one dtype, which must be of one of NumPy's `kinds`.

    `rule` is for a function that is a ufunc only for some of those; see `ufunc_rule`.
    """
    rule = rule or ufunc_rule(compute, kinds)

    def call(x: Any, y: Any, name: Any = None) -> Any:
        if (tensor := shortcut(rule, x, y)) is not None:
            return tensor
        if type(x) is Tensor and type(y) is Tensor:
            a, b = x._value, y._value
            if a.dtype is not b.dtype and a.dtype != b.dtype:
                raise DTypeError(
                    f"{title} needs tensors of one dtype, got {x.dtype.name} and {y.dtype.name}; "
                    "use tf.cast"
                )
        elif type(x) is Tensor and type(y) in _SCALARS:
            a = x._value
            b = _operand(y, a.dtype) if a.ndim and y else converted(y, a.dtype)
        elif type(y) is Tensor and type(x) in _SCALARS:
            b = y._value
            a = _operand(x, b.dtype) if b.ndim and x else converted(x, b.dtype)
        elif hasattr(x, "_elementwise") or hasattr(y, "_elementwise"):
            return (x if hasattr(x, "_elementwise") else y)._elementwise(call, x, y)
        else:
            a, b = alike(x, y)
        if a.dtype.kind not in kinds:
            raise DTypeError(f"{title} does not take tensors of {as_dtype(a.dtype).name}")
        is_image = a.ndim > 2 and b.ndim and compute is not _matmul
        if is_image and b.shape[-1] == b.size == a.shape[-1] < 9 < a.shape[-2]:
            # A value for each channel. NumPy is slow along an axis as short as a pixel.
            b = np.tile(b, (a.shape[-2], 1))
        try:
            result = compute(a, b) if row.draws else quietly(compute, a, b)
        except ValueError as error:
            raise InvalidArgumentError(f"{title}: {error}") from None
        tensor = _new(Tensor)
        tensor._value = np.array(result, OBJECT) if type(result) is bytes else result
        return tensor

    call.__name__ = call.__qualname__ = title
    return call


def unary(compute: Function, kinds: str, title: str) -> Function:
    """A function of each value in a tensor, which may be ragged or sparse."""
    rule = ufunc_rule(compute, kinds)

    def call(x: Any, name: Any = None) -> Any:
        if (tensor := unary_shortcut(rule, x)) is not None:
            return tensor
        if type(x) is not Tensor and hasattr(x, "with_values"):
            return x.with_values(call(x.values))
        if (values := x._value if type(x) is Tensor else array(x)).dtype.kind not in kinds:
            raise DTypeError(f"{title} does not take tensors of {as_dtype(values.dtype).name}")
        tensor = _new(Tensor)
        tensor._value = compute(values) if row.draws else quietly(compute, values)
        return tensor

    call.__name__ = call.__qualname__ = title
    return call


# By the name of Python's method.
ARITHMETIC = {
    "add": binary(operator.add, NUMBERS + "O", "add"),
    "sub": binary(operator.sub, NUMBERS, "subtract"),
    "mul": binary(operator.mul, NUMBERS, "multiply"),
    "truediv": binary(_true_divide, NUMBERS, "truediv", ufunc_rule(np.divide, "f")),
    "floordiv": _dividing(operator.floordiv, np.floor_divide, "floordiv"),
    "mod": _dividing(operator.mod, np.remainder, "floormod"),
    "pow": binary(np.power, NUMBERS, "pow", ufunc_rule(np.power, "f")),
    "matmul": binary(_matmul, NUMBERS, "matmul"),
    "and": binary(operator.and_, "biu", "&"),
    "or": binary(operator.or_, "biu", "|"),
    "xor": binary(operator.xor, "biu", "^"),
}
COMPARISONS = {
    "lt": binary(operator.lt, REALS, "less"),
    "le": binary(operator.le, REALS, "less_equal"),
    "gt": binary(operator.gt, REALS, "greater"),
    "ge": binary(operator.ge, REALS, "greater_equal"),
    "eq": binary(operator.eq, NUMBERS + "bO", "equal"),
    "ne": binary(operator.ne, NUMBERS + "bO", "not_equal"),
}
SIGNS = {
    "neg": unary(np.negative, "ifcV", "negative"),
    "abs": unary(np.abs, NUMBERS, "abs"),
    "invert": unary(np.invert, "biu", "~"),
}


def _reflected(function: Function) -> Function:
    return lambda self, other: function(other, self)


def _equality(function: Function, if_unlike: bool) -> Function:
    """Unlike `tf.equal`, `==` has an answer for None and for shapes that do not broadcast."""

    def compare(self: Any, other: Any) -> Any:
        if other is None:
            return if_unlike
        try:
            return function(self, other)
        except DTypeError:
            raise
        except InvalidArgumentError:
            return Tensor(np.bool_(if_unlike))

    return compare


def give_operators(kind: type) -> None:
    for method, function in (ARITHMETIC | COMPARISONS | SIGNS).items():
        if method in ("eq", "ne"):
            function = _equality(function, method == "ne")
        setattr(kind, f"__{method}__", function)
        if method in ARITHMETIC:
            setattr(kind, f"__r{method}__", _reflected(function))


give_operators(Tensor)
