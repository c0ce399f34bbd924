"""Arrow arrays as the columns of a block.

Values are read from Arrow's buffers, because `to_numpy`, `pa.array` and `pa.scalar` import pandas.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, object_array
from headrace._core.data.narrowing import beyond, convert_times, exact_limit
from headrace._core.data.ragged import Ragged
from headrace._core.data.spec import DType, TensorSpec, as_dtype, dtype_name
from headrace._core.sources.arrow_types import (
    FLOATS,
    LISTS,
    TEXT,
    family_of,
    scalar_dtype,
    without_views,
)

_MOST_LEVELS = 32
NO_DEFAULT: Any = ...


class UnsupportedColumn(TypeError):
    """A column has a type that NumPy cannot hold."""


@dataclass
class Findings:
    """What one conversion met."""

    refused: Array | None = None  # True for each row with a null that nothing may stand in for.
    rounded: Array | None = None  # True for each row in which a number's whole part has changed.


class _Rest(NamedTuple):
    """The structs' fields and the lists that still lie between an array and a leaf's values."""

    fields: tuple[str, ...]
    shape: tuple[int | None, ...]

    def in_list(self) -> "_Rest":
        return _Rest(self.fields, self.shape[1:])


@dataclass(frozen=True)
class Leaf:
    """One array of an element: a column, or a field of a struct."""

    path: tuple[str, ...]
    shape: tuple[int | None, ...]
    dtype: DType
    default: Any = None
    required: bool = False  # Even a null that could be NaN is refused.

    @property
    def name(self) -> str:
        return repr(self.path[0]) + "".join(f"[{key!r}]" for key in self.path[1:])

    @property
    def fill(self) -> Any:
        if self.default is not None:
            return self.default
        if isinstance(self.dtype, type):
            return self.dtype()
        return np.array({"f": "nan", "M": "NaT", "m": "NaT"}.get(self.dtype.kind, 0), self.dtype)

    @property
    def takes_nulls(self) -> bool:
        """Text can be empty, a float NaN and a time NaT. Any integer or boolean is a real one."""
        can_be_absent = isinstance(self.dtype, type) or self.dtype.kind in "fMm"
        return not self.required and (can_be_absent or self.default is not None)

    def may_fail(self, column: Any) -> bool:
        """Whether a row of this column of a table may be an error."""
        kind = column.type
        if self.required or (_has_floats(self.dtype) and _may_round(kind, self.dtype)):
            return True
        return not self.takes_nulls and any(map(_has_nulls, column.chunks))

    def spec(self) -> TensorSpec:
        dense = len(self.shape)
        while dense and self.shape[dense - 1] is not None:
            dense -= 1
        if not dense:
            return TensorSpec(self.shape, self.dtype)
        stored = object if isinstance(self.dtype, type) else self.dtype
        batch: Any = np.empty((0, *self.shape[dense:]), stored)
        for _ in range(dense):
            batch = Ragged(batch, np.zeros(1, np.int64))
        spec: TensorSpec = batch._spec()._unbatched()
        return replace(spec, dtype=self.dtype)

    def view(self, array: Any) -> Array | None:
        """The column's own memory, if it is plain numbers that need no conversion."""
        family = family_of(array.type)
        is_plain = family in FLOATS or family.startswith(("int", "uint"))
        if is_plain and not array.null_count and scalar_dtype(array.type) == self.dtype:
            return _numbers(array, np.dtype(self.dtype))
        return None

    def convert(self, array: Any) -> tuple[Any, Findings]:
        """A new array or Ragged from this leaf's column."""
        found = Findings()
        return self._descend(array, _Rest(self.path[1:], self.shape), found), found

    def _descend(self, array: Any, rest: _Rest, found: Findings) -> Any:
        import pyarrow as pa

        if family_of(array.type) == "null" and (rest.fields or rest.shape):
            array = _nulls_like(rest, len(array))
        kind = array.type
        family = family_of(kind)
        if isinstance(kind, pa.FixedShapeTensorType):
            return _as_tensors(self._descend(array.storage, _Rest((), ()), found), kind)
        if family == "extension":
            return self._descend(array.storage, rest, found)
        if family == "dictionary":
            return self._decode(array, rest, found)
        if family == "run_end_encoded":
            import pyarrow.compute as pc

            return self._descend(pc.run_end_decode(array), rest, found)
        if family == "struct":
            import pyarrow.compute as pc

            child = pc.struct_field(array, [kind.get_field_index(rest.fields[0])])
            return self._descend(child, _Rest(rest.fields[1:], rest.shape), found)
        if family == "fixed_size_list":
            return self._fixed_lists(array, rest, found)
        if family in LISTS:
            return self._lists(array, rest, found)
        values = self._values(array, family, found)
        if array.null_count:
            missing = _is_null(array)
            values[missing] = self.fill
            found.refused = None if self.takes_nulls else missing
            found.rounded = None if found.rounded is None else found.rounded & ~missing
        return values

    def _decode(self, array: Any, rest: _Rest, found: Findings) -> Any:
        words = array.dictionary
        if family_of(words.type) in ("string_view", "binary_view"):
            words = words.cast(without_views(words.type))
        is_plain = family_of(words.type) in TEXT and not (array.null_count or words.null_count)
        if is_plain and len(words) <= len(array):  # Each string is then made only once.
            codes = _numbers(array.indices, np.dtype(str(array.type.index_type)))
            return object_array(words.to_pylist())[codes]
        return self._descend(words.take(array.indices), rest, found)

    def _lists(self, array: Any, rest: _Rest, found: Findings) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        if family_of(array.type) == "map":
            entries = pa.list_(pa.field("entries", array.values.type, nullable=False))
            buffers, children = array.buffers()[:2], [array.values]
            array = pa.Array.from_buffers(entries, len(array), buffers, -1, array.offset, children)
        counted = pc.list_value_length(array)
        lengths = _numbers(counted, np.dtype(str(counted.type))).astype(np.int64)
        missing = _is_null(array) if array.null_count else None
        if missing is not None:
            lengths[missing] = 0
        offsets = np.zeros(len(array) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        values = self._descend(array.flatten(), rest.in_list(), found)
        _refuse_owners(found, lengths)
        if missing is not None and self.required:
            found.refused = missing if found.refused is None else found.refused | missing
        return Ragged(values, offsets)

    def _fixed_lists(self, array: Any, rest: _Rest, found: Findings) -> Any:
        rows, size = len(array), array.type.list_size
        items = array.flatten()
        if array.null_count:  # A null list is a list of nulls.
            present = np.repeat(~_is_null(array), size)
            items = items.cast(without_views(items.type))
            items = items.take(as_indices(np.cumsum(present) - 1, present))
        values = self._descend(items, rest.in_list(), found)
        _refuse_owners(found, np.full(rows, size))
        if isinstance(values, Ragged):
            return Ragged(values, np.arange(rows + 1) * size)
        return values.reshape(rows, size, *values.shape[1:])

    def _values(self, array: Any, family: str, found: Findings) -> Array:
        if family == "null":
            return np.empty(len(array), object if isinstance(self.dtype, type) else self.dtype)
        if family.startswith("decimal"):
            # Through text, because Arrow's own cast does not give the nearest float.
            array = array.cast("string")
            if self.dtype is not str:
                texts = array
                array = array.cast("float64" if np.dtype(self.dtype).kind == "f" else "int64")
                found.rounded = _rounded_decimals(texts, array)
        if isinstance(self.dtype, type):
            return object_array(array.to_pylist())
        if family == "bool":
            return _bits(array, 1).astype(self.dtype)
        if family in ("date32", "time32"):
            return _numbers(array, np.dtype(np.int32)).astype(np.int64).view(self.dtype)
        stored = scalar_dtype(array.type)
        assert isinstance(stored, np.dtype)
        if stored == self.dtype:
            return _numbers(array, stored).copy()
        with np.errstate(over="ignore", invalid="ignore"):  # Null slots may hold anything.
            values = _numbers(array, stored).astype(self.dtype)
        if values.dtype.kind == "f" and stored.kind in "iu":
            found.rounded = _rounded(_numbers(array, stored), values)
        elif values.dtype.kind == "f" and family.startswith("decimal"):
            exact = _numbers(array, stored)
            changed = (np.abs(exact) >= exact_limit(values.dtype)) & (np.trunc(exact) != values)
            found.rounded = changed if found.rounded is None else found.rounded | changed
        elif values.dtype.kind == "f":  # The user has asked for less precision, but not for this.
            found.rounded = np.isinf(values) & np.isfinite(_numbers(array, stored))
        return values


def _rounded(integers: Array, floats: Array) -> Array | None:
    if not beyond(integers, exact_limit(floats.dtype)):
        return None
    with np.errstate(invalid="ignore"):
        fits = np.abs(floats.astype(np.float64)) < float(np.iinfo(integers.dtype).max + 1)
        is_least = integers == np.iinfo(integers.dtype).min
        same: Array = (fits | (is_least & np.isfinite(floats))) & (
            floats.astype(integers.dtype) == integers
        )
    return ~same


def _rounded_decimals(texts: Any, numbers: Any) -> Array | None:
    if family_of(numbers.type) != "double":
        return None
    values = _numbers(numbers, np.dtype(np.float64))
    if not beyond(values, limit := exact_limit(values.dtype)):
        return None
    pairs = zip(texts.to_pylist(), values.tolist(), strict=True)
    return np.array(
        [bool(text) and abs(n) >= limit and int(Decimal(text)) != n for text, n in pairs]
    )


def _has_floats(dtype: DType) -> bool:
    return not isinstance(dtype, type) and dtype.kind == "f"


def _may_round(kind: Any, dtype: DType) -> bool:
    inner = [kind.field(number).type for number in range(kind.num_fields)]
    inner += [
        getattr(kind, name)
        for name in ("value_type", "storage_type")
        if not inner and hasattr(kind, name)
    ]
    if inner:
        return any(_may_round(one, dtype) for one in inner)
    return family_of(kind).startswith("decimal") or scalar_dtype(kind) != dtype


def _has_nulls(array: Any) -> bool:
    """At any depth. It may also be true of a slice whose nulls lie outside it."""
    if array.null_count:
        return True
    if family_of(array.type) == "struct":
        return any(map(_has_nulls, array.flatten()))
    inner = (getattr(array, name, None) for name in ("storage", "dictionary", "values"))
    return any(_has_nulls(part) for part in inner if part is not None)


def _numbers(array: Any, dtype: np.dtype[Any]) -> Array:
    """A view of an array's values."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _bits(array: Any, buffer: int) -> Array:
    if not len(array):
        return np.empty(0, bool)
    first, spare = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=first)
    return np.unpackbits(packed, count=spare + len(array), bitorder="little")[spare:].view(bool)


def _is_null(array: Any) -> Array:
    return np.ones(len(array), bool) if array.null_count == len(array) else ~_bits(array, 0)


def _refuse_owners(found: Findings, lengths: Array) -> None:
    """Pass the refusal of items on to the lists that hold them."""

    def owners(items: Array | None) -> Array | None:
        if items is None:
            return None
        lists = np.repeat(np.arange(len(lengths)), lengths)[items]
        return np.bincount(lists, minlength=len(lengths)) > 0

    found.refused, found.rounded = owners(found.refused), owners(found.rounded)


def _as_tensors(values: Array, kind: Any) -> Array:
    order = [axis + 1 for axis in kind.permutation or range(len(kind.shape))]
    return np.ascontiguousarray(values.reshape(len(values), *kind.shape).transpose(0, *order))


def _nulls_like(rest: _Rest, rows: int) -> Any:
    """Nulls of a leaf's shape, for a file whose writer could not tell the column's type."""
    import pyarrow as pa

    kind = pa.null()
    for size in reversed(rest.shape):
        kind = pa.list_(kind, -1 if size is None else size)
    for name in reversed(rest.fields):
        kind = pa.struct([(name, kind)])
    return pa.nulls(rows, kind)


def as_indices(positions: Array, present: Array | None = None) -> Any:
    """Positions as an Arrow array, which is null where `present` is false."""
    import pyarrow as pa

    valid = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    values = pa.py_buffer(np.ascontiguousarray(positions, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(positions), [valid, values])


def leaves_of(
    kind: Any, path: tuple[str, ...], default: Any, shape: tuple[int | None, ...] = ()
) -> Any:
    """A Leaf for a column of this Arrow type, or nested dicts of them."""
    import pyarrow as pa

    family, name = family_of(kind), Leaf(path, (), str).name
    if len(path) + len(shape) > _MOST_LEVELS:
        raise UnsupportedColumn(f"column {path[0]!r} is nested more than {_MOST_LEVELS} deep")
    if isinstance(kind, pa.FixedShapeTensorType):
        sizes = [kind.shape[axis] for axis in kind.permutation or range(len(kind.shape))]
        return leaves_of(kind.value_type, path, default, (*shape, *sizes))
    if family == "extension":
        return leaves_of(kind.storage_type, path, default, shape)
    if family in ("dictionary", "run_end_encoded"):
        return leaves_of(kind.value_type, path, default, shape)
    if family == "fixed_size_list":
        return leaves_of(kind.value_type, path, default, (*shape, kind.list_size))
    if family in LISTS:
        items = pa.struct([kind.key_field, kind.item_field]) if family == "map" else kind.value_type
        return leaves_of(items, path, default, (*shape, None))
    if family == "struct" and 0 < len({child.name for child in kind}) == kind.num_fields:
        names = [child.name for child in kind]
        defaults = default if isinstance(default, Mapping) else dict.fromkeys(names, default)
        for unknown in defaults.keys() - set(names):
            raise ValueError(
                f"column_defaults[{name}] names {checks.brief(unknown)}, but the fields are "
                f"{checks.brief(names)}"
            )
        return {
            c.name: leaves_of(c.type, (*path, c.name), defaults.get(c.name, NO_DEFAULT), shape)
            for c in kind
        }
    dtype = scalar_dtype(kind)
    if dtype is None:
        raise UnsupportedColumn(
            f"column {name} has the type {checks.brief(str(kind))}, which NumPy cannot hold; cast "
            "it, or leave it out with columns="
        )
    leaf = Leaf(path, shape, dtype)
    return leaf if default is NO_DEFAULT else _with_default(leaf, family, default)


def _with_default(leaf: Leaf, family: str, given: Any) -> Leaf:
    """A value fills nulls, and a dtype forbids them. The column keeps its type if that fits."""
    required = isinstance(given, type | np.dtype)
    argument = f"column_defaults[{leaf.path[0]!r}]"
    plain = (given if required else type(given)) in (bool, int, float)
    if required:
        wanted = as_dtype(argument, given)
    elif isinstance(given, str | bytes | bool | int | float | np.generic):
        wanted = as_dtype(argument, given.dtype if isinstance(given, np.generic) else type(given))
    else:
        raise TypeError(f"{argument} must be one default or a dtype, got {checks.brief(given)}")
    dtype = _reconciled(leaf.dtype, wanted, family, plain)
    if dtype is not None and required:
        return replace(leaf, dtype=dtype, required=True)
    if isinstance(dtype, type):
        return replace(leaf, dtype=dtype, default=dtype(given))
    if dtype is not None:
        try:
            fill = _as_default(given, dtype)
            if dtype.kind != "b" or given in (0, 1):
                return replace(leaf, dtype=dtype, default=fill[()])
        except (OverflowError, FloatingPointError, ValueError):
            pass
    raise ValueError(
        f"{argument} is {checks.brief(given)}, which does not fit column {leaf.name} of type "
        f"{dtype_name(leaf.dtype)}; give a default of that type, and cast with map"
    )


def _as_default(given: Any, dtype: np.dtype[Any]) -> Array:
    """Raises ValueError if `dtype` would change a time or an integer."""
    if dtype.kind in "Mm":
        fill = convert_times(np.array([given]), dtype).reshape(())
        if not (np.isnat(fill) or np.array_equal(fill, given)):
            raise ValueError
        return fill
    with np.errstate(over="raise"):
        fill = np.array(given, dtype)
    is_whole = isinstance(given, int | np.integer)
    if dtype.kind == "f" and is_whole and int(fill) != int(given):
        raise ValueError
    return fill


def _reconciled(own: DType, wanted: DType, family: str, plain: bool) -> DType | None:
    """The dtype to deliver. Python's `plain` numbers have no width of their own."""
    if family == "null" or (family.startswith("decimal") and wanted is str):
        return wanted if isinstance(wanted, type) or wanted.kind in "biufMm" else None
    if isinstance(own, type) or isinstance(wanted, type):
        return own if own is wanted else None
    if own.kind in "Mm" or wanted.kind not in "biuf":
        return own if own.kind == wanted.kind else None
    if plain and (wanted.kind != "f" or own.kind == "f"):
        return own
    return np.dtype(wanted.name) if wanted.kind == "f" or np.can_cast(own, wanted) else None
