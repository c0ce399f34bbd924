"""`tf.dtypes`."""

import builtins
from typing import Any

import numpy as np

from headrace._core.data.checks import brief
from headrace._core.data.extras import require
from headrace.tensorflow.scope import out_of_scope

_KNOWN: dict[Any, "DType"] = {}


class DType:
    """There is one object for each dtype. `np.dtype` accepts it, and so does all of headrace."""

    def __init__(self, name: str, stored: Any = None) -> None:
        self.name = name
        self.stored: np.dtype[Any] = np.dtype(stored or name)  # That of a tensor's array.
        self.dtype = np.dtype("S") if name == "string" else self.stored  # What `np.dtype` reads.
        kind = self.stored.kind
        self.is_bool, self.is_complex, self.is_unsigned = kind == "b", kind == "c", kind == "u"
        self.is_integer, self.is_floating = kind in "iu", kind == "f" or name == "bfloat16"
        self.is_numeric = self.is_integer or self.is_floating or self.is_complex
        self.is_quantized, self.is_numpy_compatible = False, True
        self.size = self.stored.itemsize
        self.as_numpy_dtype: Any = object if kind == "O" else self.stored.type
        self.base_dtype = self
        _KNOWN[name] = _KNOWN[self.stored] = self

    @property
    def real_dtype(self) -> "DType":
        return as_dtype(np.finfo(self.stored).dtype) if self.is_complex else self

    def _range(self) -> Any:
        if self.name == "bfloat16":
            return require("ml_dtypes", "tensorflow").finfo(self.stored)
        if not (self.is_integer or self.is_floating):
            raise TypeError(f"{self.name} has no least or greatest value")
        return np.iinfo(self.stored) if self.is_integer else np.finfo(self.stored)

    @property
    def min(self) -> Any:
        return self._range().min

    @property
    def max(self) -> Any:
        return self._range().max

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of an image's intensities."""
        return 0, self.max if self.is_integer else 1

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return self is as_dtype(other)

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return self is other or self is as_dtype(other)
        except (TypeError, ImportError):  # Without ml_dtypes, no dtype is bfloat16.
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: '{self.name}'>"


bool, string = DType("bool"), DType("string", object)
int8, int16, int32, int64 = (DType(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (DType(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (DType(f"float{bits}") for bits in (16, 32, 64))
complex64, complex128 = DType("complex64"), DType("complex128")
half, double = float16, float64
_KNOWN.update({float: float32, "float": float32, int: int64})
# The numbers by which a `TensorProto` names them.
_KNOWN.update(enumerate((float32, float64, int32, uint8, int16, int8, string, complex64), 1))
_KNOWN.update({9: int64, 10: bool, 17: uint16, 18: complex128, 19: half, 22: uint32, 23: uint64})


def as_dtype(type_value: Any) -> DType:
    """From a name, a NumPy dtype or a Python type."""
    if type(type_value) is DType:
        return type_value
    try:
        if found := _KNOWN.get(type_value):
            return found
        if type_value == "bfloat16" or getattr(type_value, "name", "") == "bfloat16":
            return DType("bfloat16", require("ml_dtypes", "tensorflow").bfloat16)
        if type_value is not None:
            dtype = np.dtype(type_value)
            if dtype.kind in "SUT":
                return string
            return (
                as_dtype(dtype.name) if dtype.name == "bfloat16" else _KNOWN[np.dtype(dtype.name)]
            )
    except (TypeError, KeyError):
        pass
    raise TypeError(f"{brief(type_value)} is not a dtype of TensorFlow, such as tf.float32")


def __getattr__(name: str) -> Any:
    return as_dtype(name) if name == "bfloat16" else out_of_scope(__name__)(name)
