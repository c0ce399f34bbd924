"""What follows from an Arrow type alone, without its values."""

from typing import Any

import numpy as np

from headrace._core.data.spec import DType, TensorSpec

TEXT = ("string", "large_string", "string_view")
_BINARY = ("binary", "large_binary", "binary_view", "fixed_size_binary")
LISTS = ("list", "large_list", "list_view", "large_list_view", "map")
FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}
_FAMILIES: dict[int, str] = {}


def family_of(kind: Any) -> str:
    """The name of an Arrow type without its parameters."""
    family = _FAMILIES.get(kind.id)
    if family is None:
        family = str(kind).partition("<")[0].partition("[")[0].partition("(")[0]
        _FAMILIES[kind.id] = family
    return family


def lacks_nan(kind: Any) -> bool:
    """Whether this is a type of plain integers or booleans."""
    return family_of(kind) == "bool" or family_of(kind).startswith(("int", "uint"))


def float_for_nulls(kind: Any, extent: int) -> np.dtype[Any] | None:
    """A dtype that has NaN, and holds such integers or booleans up to the size `extent`."""
    if not lacks_nan(kind) or extent > 2**53:
        return None
    return np.dtype(np.float32 if kind.bit_width <= 16 else np.float64)


def without_views(kind: Any) -> Any:
    """The type with plain text and binary in place of views, from which Arrow cannot pick rows."""
    import pyarrow as pa

    family = family_of(kind)
    if family == "struct":
        return pa.struct([child.with_type(without_views(child.type)) for child in kind])
    if family in ("list", "large_list", "fixed_size_list"):
        items = kind.value_field.with_type(without_views(kind.value_type))
        size = getattr(kind, "list_size", -1)
        return pa.large_list(items) if family == "large_list" else pa.list_(items, size)
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(family, kind)


def with_nulls_typed(kind: Any, other: Any) -> Any:
    """`kind`, with `other`'s types wherever its writer saw no value to tell the type from."""
    import pyarrow as pa

    family, others = family_of(kind), family_of(other)
    if family == "null":
        return other
    if family == others == "struct":
        types = {child.name: child.type for child in other}
        return pa.struct(
            [c.with_type(with_nulls_typed(c.type, types.get(c.name, c.type))) for c in kind]
        )
    if family == others == "map":
        return pa.map_(kind.key_type, with_nulls_typed(kind.item_type, other.item_type))
    if {family, others} <= {"list", "large_list", "fixed_size_list"}:
        items = with_nulls_typed(kind.value_type, other.value_type)
        return pa.list_(items, getattr(kind, "list_size", -1))
    return kind


def has_untyped_nulls(kind: Any) -> bool:
    children = (kind.field(number).type for number in range(kind.num_fields))
    return family_of(kind) == "null" or any(map(has_untyped_nulls, children))


def scalar_dtype(kind: Any) -> DType | None:
    family = family_of(kind)
    if family in TEXT or family in _BINARY:
        return str if family in TEXT else bytes
    if family == "bool" or family.startswith(("int", "uint")):
        return np.dtype(family)
    if family in FLOATS or family == "null":
        return np.dtype(FLOATS.get(family, "float32"))
    if family.startswith("decimal"):
        return np.dtype(np.int64 if kind.scale == 0 and kind.precision <= 18 else np.float64)
    if family in ("date32", "date64"):
        return np.dtype("M8[D]" if family == "date32" else "M8[ms]")
    if family in ("timestamp", "duration", "time32", "time64"):
        return np.dtype(f"{'M' if family == 'timestamp' else 'm'}8[{kind.unit}]")
    return None


def python_spec_of(kind: Any) -> Any:
    """The spec of a column's Python values, with the dtypes that batches without nulls have."""
    family = family_of(kind)
    if family in ("dictionary", "run_end_encoded"):
        return python_spec_of(kind.value_type)
    if family == "struct":
        return {child.name: python_spec_of(child.type) for child in kind}
    dtype = None if family == "null" or family.startswith("decimal") else scalar_dtype(kind)
    if isinstance(dtype, np.dtype):
        dtype = np.dtype({"b": "?", "i": "i8", "u": "i8", "f": "f8"}.get(dtype.kind, "O"))
    return TensorSpec((), object if dtype is None else dtype)
