"""The tensor. `operators` gives it its arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace._core.data import _native
from headrace._core.data.checks import brief
from headrace.tensorflow.draws import row
from headrace.tensorflow.dtypes import DType, as_dtype
from headrace.tensorflow.errors import InvalidArgumentError
from headrace.tensorflow.shapes import TensorShape, known

Function = Callable[..., Any]
OBJECT = np.dtype(object)
_new = object.__new__


class Value:
    """Holds what headrace would hold in its place. Nothing ever changes that."""

    __slots__ = ("_value",)
    __array_priority__ = 100  # So that `array + tensor` follows the tensor's rules.
    _value: Any

    @property
    def dtype(self) -> DType:
        return as_dtype(self._value.dtype)

    @property
    def shape(self) -> TensorShape:
        return known(self._value.shape)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Shapes are always known here, so this only checks."""
        self.shape.assert_is_compatible_with(shape)


class Tensor(Value, _native.Exporter):
    """An array or a NumPy scalar. Text is an object array of `bytes`, even with no axes."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Any) -> None:
        self._value = value

    @property
    def ndim(self) -> int:
        return self._value.ndim  # type: ignore[no-any-return]

    def numpy(self) -> Any:
        return self._value.copy() if self._value.ndim else self._value[()]

    def ref(self) -> Reference:
        return Reference(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._value, dtype)

    def _memory(self) -> memoryview:
        """For `memoryview(tensor)`, by which programs hand a batch to JAX without a copy."""
        if self._value.dtype == OBJECT:
            raise BufferError("a tensor of text has no buffer; use its numpy()")
        return np.asarray(self._value).data.toreadonly()

    def __getitem__(self, key: Any) -> Tensor:
        if type(key) is tuple or type(key) is list:
            is_plain = _PLAIN_INDICES.issuperset(map(type, key))
            key = tuple(key if is_plain else map(_index, key))
        elif type(key) not in _PLAIN_INDICES:
            key = _mask_or_index(key)
        try:
            found = self._value[key]
        except (IndexError, ValueError) as error:
            raise InvalidArgumentError(f"cannot slice the shape {self.shape}: {error}") from None
        tensor = _new(Tensor)
        tensor._value = np.array(found, OBJECT) if type(found) is bytes else found
        return tensor

    def __len__(self) -> int:
        if not self._value.ndim:
            raise TypeError("a scalar tensor has no length")
        return len(self._value)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._value)

    def __index__(self) -> int:
        return operator.index(self._value)

    def __int__(self) -> int:
        return int(self._value.item())

    def __float__(self) -> float:
        return float(self._value.item())

    def __complex__(self) -> complex:
        return complex(self._value.item())

    def __format__(self, spec: str) -> str:
        return format(self._value[()], spec)

    def __str__(self) -> str:
        start = "\n" if self.ndim > 1 else ""
        return f"tf.Tensor({start}{self._value[()]!s}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        shown = repr(self._value[()]) if self.ndim else str(self._value[()])
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={shown}>"


_native.meet_tensors(Tensor, DType, row)


class Reference:
    """A key for a dict, by the tensor's identity."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def deref(self) -> Tensor:
        return self._tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._tensor is self._tensor

    def __hash__(self) -> int:
        return id(self._tensor)


_PLAIN_INDICES = {int, slice, type(None), type(...)}


def _index(key: Any) -> Any:
    try:
        return key if type(key) in _PLAIN_INDICES else operator.index(key)
    except TypeError:
        raise TypeError(
            f"an index must be an integer, a slice, ... or tf.newaxis, got {brief(key)}; to pick "
            "several rows, use tf.gather"
        ) from None


def _mask_or_index(key: Any) -> Any:
    found = key._value if isinstance(key, Tensor) else key
    if hasattr(found, "__array__") and (mask := np.asarray(found)).dtype == bool and mask.ndim:
        return mask
    return _index(key)
