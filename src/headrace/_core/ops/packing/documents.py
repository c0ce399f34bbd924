"""Elements as documents: runs of one flat array of tokens for each key."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.checks import brief
from headrace._core.data.elements import Array, Indices, from_python
from headrace._core.data.errors import DataError
from headrace._core.data.origins import Groups, Origins, joined, owner_of, sliced, taken
from headrace._core.data.ragged import RaggedRows
from headrace._core.data.spans import offsets_of
from headrace._core.ops.packing.placement import Placement

BARE_KEY = "input_ids"
ADDED_KEYS = ("segment_ids", "position_ids")
# Rows leave it out: given one, a Hugging Face model lets a row's documents attend to each other.
MASK_KEY = "attention_mask"

# For each key: its name, its dtype and the shape of one token. Bookmarks hold this.
Fields: TypeAlias = tuple[tuple[str, str, tuple[int, ...]], ...]


class Documents(NamedTuple):
    values: list[Array]  # For each field, the tokens of all documents, end to end.
    lengths: Indices  # None is zero.
    positions: Indices  # Of each document in the input.
    origins: Origins

    @staticmethod
    def joined(parts: Sequence[Documents]) -> Documents:
        if len(parts) == 1:
            return parts[0]
        values, lengths, positions, each = zip(*parts, strict=True)
        columns = list(map(np.concatenate, zip(*values, strict=True)))
        origins = joined(each, list(map(len, lengths)))
        return Documents(columns, np.concatenate(lengths), np.concatenate(positions), origins)

    def after(self, tokens: int) -> Documents:
        """A copy of what follows the first `tokens`, which may end inside a document."""
        ends = np.cumsum(self.lengths)
        first = int(np.searchsorted(ends, tokens, side="right"))
        lengths = np.diff(ends[first:], prepend=tokens)
        values, origins = (
            [v[tokens:].copy() for v in self.values],
            sliced(self.origins, first, len(ends)),
        )
        return Documents(values, lengths, self.positions[first:], origins)

    def shortened(self, lengths: Indices) -> Documents:
        """The first `lengths` tokens of each document. One that keeps none is left out."""
        if (lengths == self.lengths).all():
            return self
        ends = offsets_of(self.lengths)[:-1] + lengths
        is_kept = np.arange(self.lengths.sum()) < np.repeat(ends, self.lengths)
        rows = np.flatnonzero(lengths)
        values, origins = [v[is_kept] for v in self.values], taken(self.origins, rows)
        return Documents(values, lengths[rows], self.positions[rows], origins)

    def origins_by_row(self, placed: Placement) -> Origins:
        if self.origins[0] is None:
            return self.origins
        documents = np.cumsum(self.lengths).searchsorted(placed.starts, "right")
        bounds = placed.rows.searchsorted(np.arange(placed.row_count + 1))
        return Groups(taken(self.origins, documents), bounds), 0

    def tokens_by_owner(self) -> dict[Any, int]:
        sources = self.origins[0]
        if type(sources) is not np.ndarray:
            return {owner_of(sources): len(self.values[0])}
        by_source: dict[Any, int] = dict.fromkeys(sources, 0)
        for source, length in zip(sources.tolist(), self.lengths.tolist(), strict=True):
            by_source[source] += length
        tokens: dict[Any, int] = Counter()
        for source, count in by_source.items():
            tokens[owner_of(source)] += count
        return tokens


def by_key(element: Any) -> dict[str, Any]:
    """The leaves of an element, or of its spec, under the keys that packed rows have."""
    if isinstance(element, tuple):
        raise DataError(
            f"pack takes an array or a dict of arrays, got the tuple {brief(element)}; a list that "
            f"map returns counts as a tuple, so return {{{BARE_KEY!r}: tokens}}"
        )
    if not isinstance(element, dict):
        return {BARE_KEY: element}
    if not element.keys() - {MASK_KEY} or not all(isinstance(key, str) for key in element):
        raise DataError(f"pack needs a dict with strings as keys, got {brief(list(element))}")
    if taken := [key for key in ADDED_KEYS if key in element]:
        raise DataError(f"pack adds the key {taken[0]!r} itself; drop or rename it with map")
    return {key: leaf for key, leaf in element.items() if key != MASK_KEY}


def not_tokens(key: str, found: str) -> DataError:
    return DataError(
        f"pack needs an array of numbers for each key, but {key!r} is {found}; tokenise or drop "
        "it with map"
    )


def _tokens(key: str, value: Any) -> Array:
    array = value
    if type(value) is not np.ndarray:
        try:
            array = from_python(value, key) if isinstance(value, list) else np.asarray(value)
        except (TypeError, ValueError):
            raise not_tokens(key, brief(value)) from None
    if not array.ndim or (array.dtype.kind not in "biufc" and len(array)):
        raise not_tokens(key, brief(value))
    return array  # type: ignore[no-any-return]


def _check_unpadded(element: Any) -> None:
    has_mask = isinstance(element, dict) and MASK_KEY in element
    if has_mask and not _tokens(MASK_KEY, element[MASK_KEY]).all():
        raise DataError(
            f"pack would take padding for tokens, since this document's {MASK_KEY!r} has zeros; "
            "tokenise without padding, or keep only the unmasked tokens with map"
        )


def _is_all_ones(column: Any) -> bool:
    values = column.packed()[0] if isinstance(column, RaggedRows) else column
    is_tokens = isinstance(values, np.ndarray) and (values is not column or values.ndim > 1)
    return is_tokens and values.dtype.kind in "biuf" and bool(values.all())


def _fields_of(arrays: dict[str, Array]) -> Fields:
    return tuple((key, array.dtype.name, array.shape[1:]) for key, array in arrays.items())


class DocumentReader:
    """The first document that has tokens fixes the keys and dtypes of all."""

    def __init__(self, fields: Fields = ()) -> None:
        self._fix(tuple(field for field in fields if field[0] != MASK_KEY))

    def _fix(self, fields: Fields) -> None:
        self.fields = fields
        self._wanted = {key: (np.dtype(dtype), tuple(shape)) for key, dtype, shape in fields}

    def read(self, block: Block, position: int) -> tuple[Documents, dict[int, Exception]]:
        """The documents of a block that begins at `position`, and the errors by row."""
        errors = dict(block.errors)
        values, lengths = self._whole_columns(block) or self._row_by_row(block, errors)
        rows = np.flatnonzero(lengths)
        origins = block.origins if len(rows) == block.rows else taken(block.origins, rows)
        return Documents(values, lengths[rows], position + rows, origins), errors

    def _whole_columns(self, block: Block) -> tuple[list[Array], Indices] | None:
        """None leaves the block to `_row_by_row`, which alone defines values and errors."""
        if block.errors or not self.fields:
            return None
        nested: Any = block.structure.unflatten(block.columns)
        columns = nested if isinstance(nested, dict) else {BARE_KEY: nested}
        if columns.keys() - {MASK_KEY} != self._wanted.keys():
            return None
        if MASK_KEY in columns and not _is_all_ones(columns[MASK_KEY]):
            return None
        values, lengths = [], []
        for key, wanted in self._wanted.items():
            column = columns[key]
            if isinstance(column, RaggedRows):
                values.append(column.packed()[0])
                lengths.append(column.lengths)
            elif isinstance(column, np.ndarray) and column.ndim > 1 and column.size:
                values.append(column.reshape(-1, *column.shape[2:]))
                lengths.append(np.full(block.rows, column.shape[1]))
            else:
                return None
            if (values[-1].dtype, values[-1].shape[1:]) != wanted:
                return None
        return (values, lengths[0]) if (np.array(lengths) == lengths[0]).all() else None

    def _row_by_row(
        self, block: Block, errors: dict[int, Exception]
    ) -> tuple[list[Array], Indices]:
        documents, lengths = [], np.zeros(block.rows, np.int64)
        for row, element in enumerate(block.elements()):
            if row in errors:
                continue
            try:
                if arrays := self._document(element):
                    documents.append(arrays)
                    lengths[row] = len(arrays[0])
            except DataError as error:
                errors[row] = error.with_traceback(None)
        return list(map(np.concatenate, zip(*documents, strict=True))), lengths

    def _document(self, element: Any) -> list[Array] | None:
        _check_unpadded(element)
        return self._as_it_is(element) or self._checked(element)

    def _as_it_is(self, element: Any) -> list[Array] | None:
        """The usual case, quickly."""
        given = element if type(element) is dict else {BARE_KEY: element}
        if len(given) - (MASK_KEY in given) != len(self._wanted):
            return None
        arrays: list[Array] = []
        for key, wanted in self._wanted.items():
            array = given.get(key)
            if type(array) is not np.ndarray or (array.dtype, array.shape[1:]) != wanted:
                return None
            arrays.append(array)
            if not array.ndim or not 0 < len(array) == len(arrays[0]):
                return None
        return arrays

    def _checked(self, element: Any) -> list[Array] | None:
        arrays = {key: _tokens(key, value) for key, value in by_key(element).items()}
        lengths = set(map(len, arrays.values()))
        if len(lengths) > 1:
            found = {key: len(array) for key, array in arrays.items()}
            raise DataError(f"pack needs equally long arrays, got the lengths {brief(found)}")
        if lengths == {0}:
            return None
        if not self.fields:
            self._fix(_fields_of(arrays))
        if arrays.keys() != self._wanted.keys():
            raise DataError(
                f"pack needs the keys of the first document, {brief(list(self._wanted))}, but got "
                f"{brief(list(arrays))}; make them agree with map"
            )
        return [_converted(key, arrays[key], *wanted) for key, wanted in self._wanted.items()]


def _converted(key: str, array: Array, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    if array.shape[1:] == shape:
        if array.dtype == dtype:
            return array
        if "c" not in (array.dtype.kind, dtype.kind):
            with np.errstate(all="ignore"):
                result = array.astype(dtype)
                # Comparing goes through float64, which would hide a rounded large integer.
                undone = result.astype(array.dtype)
            if all(np.array_equal(each, array, equal_nan=True) for each in (result, undone)):
                return result
    remedy = "make them agree with map"
    if len(array) == 1 and array.shape[1:] != shape:
        remedy = "tokens go along the first axis, so take [0] of a tokenizer's batch of one"
    raise DataError(
        f"pack keeps {key!r} as in the first document, {dtype} tokens of shape {shape}, which "
        f"cannot hold these, {array.dtype} of shape {array.shape[1:]}; {remedy}"
    )
