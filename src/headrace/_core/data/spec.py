"""Shapes and dtypes of elements."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from headrace._core.data import checks, nest
from headrace._core.data.arrays import dtype_of, is_tensor
from headrace._core.data.elements import Array, Composite, object_array, refuse_huge_range, unmasked
from headrace._core.data.narrowing import Narrowing, convert_times

DType: TypeAlias = np.dtype[Any] | type[str] | type[bytes]
Shape: TypeAlias = tuple[int | None, ...]


def as_dtype(name: str, value: Any) -> DType:
    """A NumPy dtype, or `str` or `bytes` for strings of any length."""
    try:
        if value is None or isinstance(value, np.ndarray | np.generic):
            raise TypeError
        dtype: np.dtype[Any] = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(
            f"{name} must be a NumPy dtype, str or bytes; got {checks.brief(value)}"
        ) from None
    return str if dtype.kind in "UT" else bytes if dtype.kind == "S" else dtype


def dtype_name(dtype: DType) -> str:
    return dtype.__name__ if isinstance(dtype, type) else str(dtype)


def as_shape(name: str, value: Any) -> Shape:
    """A tuple of sizes, with None where `value` has None or -1."""
    sizes = [value] if isinstance(value, int | np.integer) else checks.sequence(name, value)
    found = [-1 if size is None else checks.integer(name, size, -1, 2**62) for size in sizes]
    return tuple(None if size == -1 else size for size in found)


@dataclass(frozen=True, init=False, repr=False)
class TensorSpec:
    """The shape and dtype of one component of an element.

    Args:
        shape: Sizes, with None for a size that varies; or None if even the rank may vary.
        dtype: A NumPy dtype, `str` or `bytes`.
        name: A label of your own.
    """

    __module__ = "headrace"
    shape: Shape | None
    dtype: DType
    name: str | None = field(compare=False)

    def __init__(
        self, shape: Iterable[int | None] | None, dtype: Any = np.float32, name: str | None = None
    ) -> None:
        object.__setattr__(self, "shape", None if shape is None else as_shape("shape", shape))
        object.__setattr__(self, "dtype", as_dtype("dtype", dtype))
        object.__setattr__(self, "name", None if name is None else checks.text("name", name))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={dtype_name(self.dtype)})"

    def _with_shape(self, shape: Shape | None) -> Self:
        return replace(self, shape=shape)

    def _batched(self, size: int | None) -> "TensorSpec":
        return self._with_shape(None if self.shape is None else (size, *self.shape))

    def _unbatched(self) -> "TensorSpec":
        return self._with_shape(None if self.shape is None else self.shape[1:])

    def _allows(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None or self.shape == shape:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(self.shape) == len(shape) and all(want in (None, got) for want, got in pairs)


def cast(value: Any, dtype: Any, narrowing: Narrowing | None = None) -> Array:
    """A new array of `dtype`. Raises if a value would change, other than by rounding.

    Rounding follows the rule of `data.narrowing`.
    """
    if isinstance(dtype, type):
        refuse_huge_range(value, "it")
        items = np.array(value, dtype=object)
        strings = [_cast_string(item, dtype) for item in items.flat]
        return object_array(strings).reshape(items.shape)
    found = unmasked(value, narrowing.subject if narrowing else "it")
    if found.dtype == dtype or dtype.kind == "O":
        return np.array(found, dtype, order="C")
    if found.dtype.isbuiltin == 2 and np.can_cast(found.dtype, np.float32):  # Such as bfloat16.
        found = found.astype(np.float32)
    if dtype.kind in "biuf" and found.dtype.kind not in "biuf":
        raise ValueError("it does not hold real numbers that fit 64 bits")
    narrowing = narrowing or Narrowing("an array", "use a wider dtype, such as float64")
    if dtype.kind in "mM":
        return _cast_times(found, dtype, narrowing)
    with np.errstate(all="ignore"):
        result = found.astype(dtype, order="C")
    if dtype.kind in "biu" and not (result == found).all():
        raise ValueError("the cast would change its values")
    if dtype.kind == "f" and (np.isinf(result) != np.isinf(found)).any():
        raise ValueError("its values are too large")
    is_floating = dtype.kind in "fc" or "float" in dtype.name
    if is_floating and found.dtype.kind in "iufc":
        narrowing.check(found, result)
    return result


def _cast_times(found: Array, dtype: np.dtype[Any], narrowing: Narrowing) -> Array:
    if found.dtype.kind == dtype.kind:
        return narrowing.cast(found, dtype)
    if found.dtype.kind in "iuf":  # Counts of the unit.
        with np.errstate(invalid="ignore"):
            if (np.abs(found) >= 2**63).any():
                raise ValueError("its values are too large")
    elif found.dtype.kind in "OSU":  # Python's dates, or text: seconds reach any of them.
        seconds = found.astype(f"{dtype.kind}8[s]")
        narrowing.check(seconds, convert_times(seconds, dtype))
    return found.astype(dtype, order="C")


def _cast_string(item: Any, kind: type) -> str | bytes:
    if isinstance(item, str):
        return str(item) if kind is str else item.encode()
    if isinstance(item, bytes):
        return bytes(item) if kind is bytes else item.decode()
    raise ValueError(f"{checks.brief(item)} is not a string")


def spec_of_leaf(leaf: Any) -> TensorSpec:
    if isinstance(leaf, Composite):
        return leaf._spec()  # type: ignore[no-any-return]
    if isinstance(leaf, str | bytes):
        return TensorSpec((), str if isinstance(leaf, str) else bytes)
    if not isinstance(leaf, np.ndarray | np.generic):
        if is_tensor(leaf):
            with contextlib.suppress(TypeError, RuntimeError):  # Quantised, or of uneven rows.
                return TensorSpec(tuple(leaf.shape), dtype_of(leaf))
        return TensorSpec((), object)
    if leaf.dtype == object and leaf.size and isinstance(first := leaf.flat[0], str | bytes):
        return TensorSpec(leaf.shape, spec_of_leaf(first).dtype)
    return TensorSpec(leaf.shape, leaf.dtype)


def spec_of(element: Any) -> Any:
    return nest.map_leaves(spec_of_leaf, element)


def common_spec(operator: str, specs: Iterable[Any]) -> Any:
    """The narrowest spec that covers all of `specs`, which must agree in nesting and dtypes."""
    first, *others = specs
    merged, structure = nest.flatten(first)
    for other in others:
        leaves, other_structure = nest.flatten(other)
        if other_structure != structure:
            raise TypeError(
                f"{operator} needs datasets with the same structure, got "
                f"{nest.outline(structure)} and {nest.outline(other_structure)}; map one to match"
            )
        for index, (ours, theirs) in enumerate(zip(merged, leaves, strict=True)):
            if type(ours) is not type(theirs) or dtype_name(ours.dtype) != dtype_name(theirs.dtype):
                raise TypeError(
                    f"{operator} needs datasets with the same dtypes, but "
                    f"{nest.leaf_name(structure, index)} is {ours} in one and {theirs} in "
                    "another; cast one with map"
                )
            if ours.shape != theirs.shape:
                merged[index] = ours._with_shape(_common_shape(ours.shape, theirs.shape))
    return structure.unflatten(merged)


def _common_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def describe(spec: Any) -> str:
    """A spec in a few characters a leaf, such as `(uint8[28,28], {'id': int64[]})`.

    Fingerprints contain this text, so it must never change.
    """
    if isinstance(spec, dict):
        return "{" + ", ".join(sorted(f"{key!r}: {describe(spec[key])}" for key in spec)) + "}"
    if isinstance(spec, tuple):
        return "(" + ", ".join(map(describe, spec)) + ")"
    sizes = ["..."] if spec.shape is None else ["?" if n is None else str(n) for n in spec.shape]
    kind = "" if type(spec) is TensorSpec else type(spec).__name__.removesuffix("Spec") + " "
    return f"{kind}{dtype_name(spec.dtype)}[{','.join(sizes)}]"
