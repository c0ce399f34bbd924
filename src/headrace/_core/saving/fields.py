"""How one leaf of the elements is stored as Parquet columns."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headrace._core.data import _native
from headrace._core.data.checks import brief
from headrace._core.data.columns import AnyColumn, Objects
from headrace._core.data.elements import Array, object_array
from headrace._core.data.errors import DataError
from headrace._core.data.ragged import Ragged, RaggedRows, RaggedSpec
from headrace._core.data.spans import offsets_of
from headrace._core.data.sparse import Sparse, SparseSpec
from headrace._core.data.spec import TensorSpec, dtype_name, spec_of_leaf

_ONLY_NONE = "none"  # The dtype of a JSON field that has had no other value so far.
_PARTS = {"ragged": ("values", "offsets"), "sparse": ("indices", "values", "dense_shape")}


def _kind(value: Any) -> str:
    if isinstance(value, Ragged | Sparse):
        return type(value).__name__.lower()
    return "array" if isinstance(value, str | bytes) or hasattr(value, "__array__") else "json"


def _as_array(value: Any) -> Array:
    return (
        object_array([value]).reshape(()) if isinstance(value, str | bytes) else np.asarray(value)
    )


def _dtype(name: str) -> np.dtype[Any]:
    if name in ("str", "bytes"):
        return np.dtype(object)
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401  (It registers these names with NumPy.)
    return np.dtype(name)


def _as_arrow(values: Array) -> Any:
    import pyarrow as pa

    is_plain = values.dtype.kind in "biu" or values.dtype in (np.float32, np.float64)
    return pa.array(values if is_plain else values.view(f"u{values.itemsize}"))


@dataclass
class Field:
    """A leaf's description, as the manifest holds it. Writing widens `shape` as rows differ."""

    name: str
    kind: str  # "array", "json", "ragged", "sparse", or "optional": an array or None.
    dtype: str = ""
    shape: list[int | None] = field(default_factory=list)
    batches_ragged: bool = False  # Its rows came from a `Ragged`.
    parts: list["Field"] = field(default_factory=list)

    @staticmethod
    def of(name: str, rows: Sequence[Any] | Array, batches_ragged: bool = False) -> "Field":
        """From the first rows. Their dtypes are promoted, and empty arrays have no say."""
        if isinstance(rows, np.ndarray) or _native.stack(tuple(rows)) is not None:
            rows = rows[:1]
        given = [row for row in rows if row is not None]
        if not given:
            return Field(name, "json", _ONLY_NONE)
        kinds = set(map(_kind, given))
        if kinds == {"array"} and len(given) < len(rows):
            return Field.of(name, given).or_none()
        if len(given) < len(rows):
            return Field(name, "json")
        if "json" in kinds:
            return Field(name, "json")
        if (kind := _kind(rows[0])) in _PARTS:
            alike = [row for row in rows if _kind(row) == kind]
            parts = [Field.of(f"{name}.{p}", [getattr(r, p) for r in alike]) for p in _PARTS[kind]]
            return Field(name, kind, shape=list(rows[0].shape), parts=parts)
        arrays = [_as_array(row) for row in rows if _kind(row) == kind]
        dtypes = [spec_of_leaf(array).dtype for array in [a for a in arrays if a.size] or arrays]
        numbers = {dtype for dtype in dtypes if not isinstance(dtype, type)}
        dtype = dtypes[0] if isinstance(dtypes[0], type) else np.result_type(*numbers)
        if not isinstance(dtype, type) and (dtype.hasobject or dtype.itemsize > 8 or dtype.names):
            raise DataError(f"save cannot store {name!r}, which is {dtype}; cast it with map")
        stored = dtype_name(dtype if isinstance(dtype, type) else dtype.newbyteorder("="))
        return Field(name, kind, stored, list(arrays[0].shape), batches_ragged)

    def or_none(self) -> "Field":
        present = Field(f"{self.name}.present", "array", "bool")
        return Field(self.name, "optional", parts=[replace(self, batches_ragged=False), present])

    @property
    def has_only_none(self) -> bool:
        return self.dtype == _ONLY_NONE

    def widened(self, rows: Sequence[Any] | Array) -> "Field":
        """Itself, unless it takes another field to hold None beside values."""
        if self.has_only_none and any(row is not None for row in rows):
            return Field.of(self.name, [None, *rows])
        has_none = not isinstance(rows, np.ndarray) and any(row is None for row in rows)
        return self.or_none() if self.kind == "array" and has_none else self

    def _blank(self) -> Any:
        shape = [size or 0 for size in self.shape]
        if text := {"str": str, "bytes": bytes}.get(self.dtype):
            return np.full(shape, text(), object) if shape else text()
        return np.zeros(shape, _dtype(self.dtype))

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "parts": [part.to_json() for part in self.parts]}

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Field":
        return Field(**{**fields, "parts": list(map(Field.from_json, fields["parts"]))})

    def joined(self, other: "Field") -> "Field | None":
        """What describes the rows of both, if they are stored alike."""
        alike = replace(other, shape=self.shape, parts=self.parts) == self
        parts = list(map(Field.joined, self.parts, other.parts))
        if not alike or len(self.shape) != len(other.shape) or None in parts:
            return None
        shape = [a if a == b else None for a, b in zip(self.shape, other.shape, strict=True)]
        return replace(self, shape=shape, parts=list(filter(None, parts)))

    def spec(self) -> TensorSpec:
        if self.kind in ("json", "optional"):
            return TensorSpec((), object)
        if self.kind == "sparse":
            return SparseSpec(self.shape, self.parts[1].spec().dtype)
        if self.kind == "ragged":
            values = self.parts[0].spec()
            return RaggedSpec(self.shape, values.dtype, 1 + getattr(values, "ragged_rank", 0))
        dtype = {"str": str, "bytes": bytes}.get(self.dtype) or _dtype(self.dtype)
        if self.batches_ragged:
            return RaggedSpec([None, *self.shape[1:]], dtype, 0)
        return TensorSpec(self.shape, dtype)

    def _misfit(self, row: Any, problem: str) -> DataError:
        return DataError(
            f"save cannot store {brief(row)} as {self.name!r}: {problem}; make the rows agree with "
            "map"
        )

    def encode(self, rows: Sequence[Any] | Array) -> Iterator[tuple[str, Any]]:
        """The name and the Arrow array of each column."""
        import pyarrow as pa

        if isinstance(rows, np.ndarray):
            if (self.kind, self.shape, self.dtype) == ("array", [], rows.dtype.name):
                yield self.name, _as_arrow(rows)
                return
            rows = tuple(rows)
        if self.kind == "json":
            yield self.name, pa.array(map(self._as_json, rows), pa.large_string())
            return
        if self.kind == "optional":
            blank = self.parts[0]._blank()
            yield from self.parts[0].encode([blank if row is None else row for row in rows])
            yield self.parts[1].name, pa.array([row is not None for row in rows], pa.bool_())
            return
        if self.kind == "array" and not self.shape and self.dtype not in ("str", "bytes"):
            stack = _native.stack(tuple(rows)) if rows else None
            if stack is not None and stack.ndim == 1 and stack.dtype == _dtype(self.dtype):
                yield self.name, _as_arrow(stack)
                return
        for row in rows:
            if _kind(row) != self.kind or len(getattr(row, "shape", ())) != len(self.shape):
                raise self._misfit(row, f"earlier rows are {self.spec()}")
        shapes = [tuple(getattr(row, "shape", ())) for row in rows]
        for shape in set(shapes):
            self.shape = [a if a == b else None for a, b in zip(self.shape, shape, strict=True)]
        for part, attribute in zip(self.parts, _PARTS.get(self.kind, ()), strict=True):
            yield from part.encode([getattr(row, attribute) for row in rows])
        if self.kind != "array":
            return
        values = self._flat_values(rows)
        if self.shape:
            offsets = offsets_of(np.fromiter(map(math.prod, shapes), np.int64, len(rows)))
            values = pa.LargeListArray.from_arrays(offsets, values)
        yield self.name, values
        if len(self.shape) > 1:
            yield f"{self.name}.shape", pa.array(shapes, pa.list_(pa.int64(), len(self.shape)))

    def _as_json(self, row: Any) -> str:
        try:
            text = json.dumps(row)
        except (TypeError, ValueError, RecursionError):
            text = "null"
        if repr(json.loads(text)) != repr(row):
            raise self._misfit(row, "beside arrays, only what JSON gives back unchanged is stored")
        return text

    def _flat_values(self, rows: Sequence[Any]) -> Any:
        import pyarrow as pa

        dtype = _dtype(self.dtype)
        if self.dtype in ("str", "bytes"):
            items = [item for row in rows for item in _as_array(row).flat] if self.shape else rows
            for item in items:
                if type(item).__name__ != self.dtype:
                    raise self._misfit(item, f"earlier rows are {self.dtype}")
            return pa.array(items, pa.large_string() if self.dtype == "str" else pa.large_binary())
        arrays = [row if getattr(row, "dtype", None) is dtype else self._cast(row) for row in rows]
        values = (
            np.concatenate(arrays, axis=None) if self.shape and rows else np.array(arrays, dtype)
        )
        return _as_arrow(values)

    def _cast(self, row: Any) -> Array:
        array, dtype = _as_array(row), _dtype(self.dtype)
        if array.dtype == dtype or not array.size:
            return array.astype(dtype, copy=False)
        if array.dtype.kind in "biuf" and dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                cast = array.astype(dtype)
                if np.array_equal(cast.astype(array.dtype), array, equal_nan=True) and (
                    np.array_equal(cast < 0, array < 0)
                ):
                    return cast
        raise self._misfit(row, f"earlier rows are {dtype}, which cannot hold it")

    def decode(self, columns: Mapping[str, Any]) -> AnyColumn:
        """The leaf's column, from those that the Parquet reader gives."""
        if self.kind == "json":
            return Objects(list(map(json.loads, columns[self.name])))
        if self.kind == "optional":
            values, present = (part.decode(columns) for part in self.parts)
            return Objects([x if has else None for x, has in zip(values, present, strict=True)])
        if self.kind in _PARTS:
            make: Any = Ragged._of if self.kind == "ragged" else Sparse._of
            return Objects(list(map(make, *(part.decode(columns) for part in self.parts))))
        column, dtype = columns[self.name], _dtype(self.dtype)
        if not self.shape:
            return column if dtype.hasobject else column.view(dtype)  # type: ignore[no-any-return]
        flat, offsets = column.packed()
        flat = flat if dtype.hasobject else flat.view(dtype)
        first, *inner = self.shape
        if None not in inner and all(inner) and (self.batches_ragged or first is None):
            width = math.prod(filter(None, inner))
            rows = RaggedRows.from_offsets(flat.reshape(-1, *inner), offsets // width)
            return rows if self.batches_ragged else Objects(list(rows))
        if None not in self.shape:
            return flat.reshape(len(column), *self.shape)  # type: ignore[no-any-return]
        pairs = zip(
            RaggedRows.from_offsets(flat, offsets), columns[f"{self.name}.shape"], strict=True
        )
        return Objects([row.reshape(shape) for row, shape in pairs])
