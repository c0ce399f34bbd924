"""Turning Python values into elements that nobody else holds."""

import sys
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from headrace._core.data import _native
from headrace._core.data.arrays import copy_tensor, first_item, is_tensor, to_numpy
from headrace._core.data.checks import brief
from headrace._core.data.holders import copy_holder
from headrace._core.data.narrowing import from_python_numbers

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]

_LONGEST_RANGE = 100_000_000
_MOST_AXES = 32


class Composite(ABC):
    """A leaf made of several arrays, which knows how to copy and stack itself."""

    @abstractmethod
    def copy(self) -> Self: ...

    @classmethod
    @abstractmethod
    def _stack(cls, items: Sequence[Any]) -> Any:
        """The batch of `items`."""

    @abstractmethod
    def _as_column(self) -> Any:
        """A column of the rows along the first axis, which may share this object's memory."""

    @abstractmethod
    def _as_table(self) -> Any:
        """The same rows for a source, which only needs their count and to pick by position."""

    @abstractmethod
    def _spec(self) -> Any: ...


def duplicate(element: Any) -> Any:
    """A copy that shares no array and no container with `element`."""
    return _native.duplicate(element, convert_other)


def convert_other(value: Any) -> Any:
    """The rarer half of `_native.own`, which hands over whatever it does not know."""
    if isinstance(value, np.ndarray):
        return _copy_array(value)
    if isinstance(value, np.str_ | np.bytes_):
        return value.item()
    if isinstance(value, list):
        try:
            return from_python(value, "list")
        except (TypeError, ValueError):
            return _uneven(value) if _is_like_array(value) else copy_holder(value, Composite)
    if is_tensor(value):
        return copy_tensor(value)
    if isinstance(value, Composite | np.void):
        return value.copy()
    if isinstance(value, tuple):
        if not hasattr(value, "_fields"):
            return duplicate(tuple(value))
        return type(value)(*duplicate(tuple(value)))
    if isinstance(value, Mapping):
        items = duplicate(dict(value.items()))
        return OrderedDict(items) if isinstance(value, OrderedDict) else items
    return copy_holder(value, Composite)


def _is_like_array(items: list[Any]) -> bool:
    """Whether only lengths and missing values keep it from being one array of numbers or text."""
    kinds = set()
    level: list[Sequence[Any]] = [items]
    for _ in range(_MOST_AXES):
        leaves = [item for part in level for item in part]
        level = [item for item in leaves if isinstance(item, list | tuple)]
        for leaf in leaves:
            if isinstance(leaf, np.ndarray | np.generic):
                kinds.add("text" if leaf.dtype.kind in "OUST" else "number")
            elif isinstance(leaf, str | bytes):
                kinds.add("text")
            elif _fits_number(leaf) or is_tensor(leaf):
                kinds.add("number")
            elif not (leaf is None or isinstance(leaf, list | tuple)):
                return False
        if not level or any(part is items for part in level):
            return not level and len(kinds) < 2
    return False


def _uneven(items: list[Any]) -> Array:
    """An array of objects, so that a function's list has one type whatever its rows' lengths."""

    def row(item: Any) -> Any:
        if is_tensor(item):
            return to_numpy(item, "a list").copy()
        return duplicate(list(item) if isinstance(item, tuple) else item)

    return object_array(list(map(row, items)))


def _copy_array(array: Any) -> Any:
    array = unmasked(array, "an element")
    if array.dtype.kind in "UST":
        array = array.astype(object)
    if array.ndim == 0:
        return duplicate(array[()])
    return _native.take([array], np.arange(len(array)))[0]


def unmasked(array: Any, name: str) -> Array:
    """`array` as a plain ndarray, without a copy."""
    _refuse_masked(array, name)
    refuse_huge_range(array, name)
    return to_numpy(array, name)


def refuse_huge_range(value: Any, name: str) -> None:
    """A range takes no memory until it becomes an array, so a slip can ask for any amount."""
    value, rows = first_item(value)
    if type(value) is range and value[_LONGEST_RANGE // rows :]:
        raise ValueError(
            f"{name} holds {brief(value)}, which makes more than {_LONGEST_RANGE:,} values; pass "
            "an array, or use Dataset.range"
        )


def _refuse_masked(value: Any, name: str) -> None:
    if "numpy.ma" not in sys.modules:
        return
    holds_arrays = isinstance(value, list | tuple) and value and hasattr(value[0], "shape")
    if any(map(np.ma.is_masked, value if holds_arrays else [value])):
        raise ValueError(f"{name} has masked values, which would be lost; call .filled(value)")


def from_python(value: Any, name: str) -> Array:
    """A new array from nested lists or a scalar: int32 and float32 unless the values need more."""
    _refuse_masked(value, name)
    refuse_huge_range(value, name)
    sample = first_item(value)[0]
    # Strings go straight to objects: NumPy's own would pad them and strip trailing NULs.
    is_text = isinstance(sample, str | bytes)
    try:
        array = np.array(value, object) if is_text else to_numpy(value, name)
    except ValueError as error:
        if "sequence" not in str(error):
            raise ValueError(f"{name} cannot become one array: {error}") from None
        if isinstance(value, list | tuple) and any(row is None for row in value):
            raise _missing_values(name) from None
        raise ValueError(
            f"{name} has rows of different lengths; pad them, or use hr.Ragged.from_rows"
        ) from None
    if not isinstance(value, list | tuple):  # It may have lent its own memory.
        array = array.copy()
    if array.dtype.kind in "OUST":
        array = array if array.dtype == object else np.array(value, dtype=object)
        if array.size and string_type(array, name) is None:
            odd = next((item for item in array.flat if not _fits_number(item)), array.flat[0])
            if odd is None:
                raise _missing_values(name)
            raise TypeError(f"{name} must hold numbers that fit 64 bits, or strings: {brief(odd)}")
        return _plain_strings(array)
    if isinstance(sample, np.ndarray | np.generic) or hasattr(sample, "__array__"):
        return array
    if array.dtype == np.float64 and isinstance(sample, int):
        _refuse_rounded_integers(value, array, name)
    return from_python_numbers(array)


def _missing_values(name: str) -> TypeError:
    return TypeError(
        f"{name} must hold numbers that fit 64 bits, or strings, but it has None; fill missing "
        "values, or leave them out"
    )


def _fits_number(item: object) -> bool:
    return isinstance(item, float | np.number) or (
        isinstance(item, int) and -(2**63) <= item < 2**63
    )


def _refuse_rounded_integers(value: Any, array: Array, name: str) -> None:
    """NumPy turns integers on both sides of 2**63 into floats."""
    if (array >= 2.0**63).any() and all(type(item) is int for item in np.array(value, object).flat):
        raise ValueError(f"{name} has integers beyond int64; pass a uint64 array, or strings")


def _plain_strings(array: Array) -> Array:
    if array.size and isinstance(array.flat[0], np.generic):
        return object_array([duplicate(item) for item in array.flat]).reshape(array.shape)
    return array


def string_type(array: Array, name: str) -> type | None:
    """`str` or `bytes` if an object array holds only those, None if it holds neither."""
    types = set(map(type, array.flat))
    for kind in (str, bytes):
        matches = [issubclass(found, kind) for found in types]
        if matches and all(matches):
            return kind
        if any(matches):
            at, odd = next((i, x) for i, x in enumerate(array.flat) if not isinstance(x, kind))
            row = at // (array.size // len(array))
            raise ValueError(
                f"{name} holds {kind.__name__} values, but row {row} has {brief(odd)}; "
                "fill or drop missing values first (in pandas, with fillna or dropna)"
            )
    return None


def object_array(items: Sequence[Any]) -> Array:
    return np.fromiter(items, dtype=object, count=len(items))


def borrow(value: Any, name: str) -> Any:
    """One leaf of a source as an array or Composite, sharing its memory where it has any."""
    if isinstance(value, Composite):
        return value
    if isinstance(value, range):
        refuse_huge_range(value, name)
        if max(map(abs, (value.start, value.stop, value.step))) < 2**52:  # arange counts in floats.
            numbers = np.arange(value.start, value.stop, value.step)
            return from_python_numbers(numbers)
        value = list(value)
    if isinstance(value, str | bytes) or not hasattr(value, "__array__"):
        return from_python(value, name)
    array = unmasked(value, name)
    if array.dtype == object:
        string_type(array, name)
    return array
