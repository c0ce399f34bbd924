"""`tf.lookup`, over the vocabulary of headrace's lookup layers.

TensorFlow runs a function's Python once, so programs build tables inside `map`. Here that happens
for each row, so what was built from the same keys, values or file is remembered.
"""

import collections
import functools
import os
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.storage.urls import is_remote
from headrace.feature_column import hashing
from headrace.feature_column.vocabulary import Documents, Vocabulary
from headrace.tensorflow.conversion import array
from headrace.tensorflow.draws import row
from headrace.tensorflow.dtypes import DType, as_dtype, int64, string
from headrace.tensorflow.errors import DTypeError, FailedPreconditionError
from headrace.tensorflow.io.files import read_file
from headrace.tensorflow.scope import Namespace, out_of_scope
from headrace.tensorflow.strings.each import scalar
from headrace.tensorflow.strings.numbers import parsed
from headrace.tensorflow.tensor import Function, Tensor
from headrace.tensorflow.wrapping import op

_REMEMBERED = 32


class _Column:
    """Keys or values, which tell quickly whether they are given again."""

    def __init__(self, given: Any, dtype: Any) -> None:
        self.values = np.array(array(given, dtype))
        if self.values.ndim != 1:
            raise ValueError(f"keys and values must be vectors, got the shape {self.values.shape}")
        self._dtype, self._types = dtype, None
        self._given = given.copy() if type(given) in (list, np.ndarray) else given
        if type(given) in (list, tuple):
            self._types = set(map(type, given))

    def is_made_of(self, given: Any, dtype: Any) -> bool:
        kind, mine = type(given), self._given
        if kind is not type(mine) or dtype is not self._dtype:
            return False
        if kind in (Tensor, tuple, range) and given is mine:
            return True
        if kind in (Tensor, np.ndarray):
            ours, theirs = (mine._value, given._value) if kind is Tensor else (mine, given)
            return ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
        if self._types in ({str}, {bytes}, {int}, {float}):  # 1 equals 1.0, so types count too.
            is_text = self._types <= {str, bytes}
            return (is_text or set(map(type, given)) == self._types) and bool(given == mine)
        return kind is range and given == mine


_columns: collections.deque[_Column] = collections.deque(maxlen=2 * _REMEMBERED)


def _column(given: Any, dtype: Any) -> _Column:
    for column in _columns.copy():
        if column.is_made_of(given, dtype):
            return column
    _columns.appendleft(column := _Column(given, dtype))
    return column


@functools.lru_cache(_REMEMBERED)
def _indexed(keys: _Column, values: _Column) -> tuple[Vocabulary, Any]:
    """The distinct keys, and the value of each."""
    if len(keys.values) != len(values.values):
        raise ValueError(f"there are {len(keys.values)} keys, but {len(values.values)} values")
    if keys.values.dtype.kind not in "iO":
        raise DTypeError(f"keys must be text, int32 or int64; got {keys.values.dtype}")
    vocabulary = Vocabulary()
    numbers, _ = vocabulary.add(Documents.of_any_size(keys.values))
    found = values.values[np.unique(numbers, return_index=True)[1]]
    if len(found) < len(numbers) and (differs := found[numbers] != values.values).any():
        raise FailedPreconditionError(
            f"the key {checks.brief(keys.values[differs][0])} has two values"
        )
    return vocabulary, found


class KeyValueTensorInitializer:
    def __init__(
        self,
        keys: Any,
        values: Any,
        key_dtype: Any = None,
        value_dtype: Any = None,
        name: Any = None,
    ) -> None:
        self._columns = _column(keys, key_dtype), _column(values, value_dtype)
        self.key_dtype, self.value_dtype = (as_dtype(c.values.dtype) for c in self._columns)


class TextFileIndex:
    WHOLE_LINE, LINE_NUMBER = -2, -1


@functools.lru_cache(2 * _REMEMBERED)
def _file_column(
    path: str, version: Any, dtype: DType, index: int, size: Any, delimiter: bytes, offset: int
) -> _Column:
    lines = (
        read_file(os.fsencode(path))
        .numpy()
        .replace(b"\r", b"")
        .removesuffix(b"\n")
        .split(b"\n")[:size]
    )
    if b"" in lines or len(lines) != (size or len(lines)):
        raise ValueError(f"{path} has an empty line, or fewer lines than vocab_size")
    if index == TextFileIndex.LINE_NUMBER and dtype is int64:
        return _Column(np.arange(len(lines)) + offset, dtype)
    if index >= 0:
        rows = [line.split(delimiter) for line in lines]
        if short := [number for number, cells in enumerate(rows, 1) if len(cells) <= index]:
            raise ValueError(f"line {short[0]} of {path} has no column {index}")
        lines = [cells[index] for cells in rows]
    elif index != TextFileIndex.WHOLE_LINE:
        raise ValueError("an index is a column's number, WHOLE_LINE, or LINE_NUMBER for int64")
    return _Column(lines if dtype is string else parsed(lines, dtype), dtype)


class TextFileInitializer:
    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: Any = None,
        value_index_offset: int = 0,
    ) -> None:
        self.key_dtype, self.value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)
        path, version = os.fsdecode(scalar(filename)), None
        if not is_remote(path) and os.path.exists(path):
            status = os.stat(path)
            version = status.st_ino, status.st_size, status.st_mtime_ns
        size = None if vocab_size is None else checks.integer("vocab_size", vocab_size, 1)
        self._columns = tuple(
            _file_column(path, version, dtype, index, size, scalar(delimiter), value_index_offset)
            for dtype, index in ((self.key_dtype, key_index), (self.value_dtype, value_index))
        )


class _Table:
    key_dtype: DType
    _find: Function

    @op
    def lookup(self, keys: Any) -> Any:
        if hasattr(keys, "with_values"):
            return keys.with_values(self.lookup(keys.values))
        wanted = array(keys, self.key_dtype)
        return self._find(wanted.ravel()).reshape(wanted.shape)

    __getitem__ = lookup


class StaticHashTable(_Table):
    def __init__(
        self,
        initializer: Any,
        default_value: Any,
        name: Any = None,
        experimental_is_anonymous: Any = False,
    ) -> None:
        self.key_dtype, self.value_dtype = initializer.key_dtype, initializer.value_dtype
        self._vocabulary, self._values = _indexed(*initializer._columns)
        self.default_value = Tensor(array(default_value, self.value_dtype))
        if self.default_value.ndim:
            raise ValueError(
                f"default_value must be a scalar, got the shape {self.default_value.shape}"
            )

    def _numbers(self, keys: Any) -> Any:
        return self._vocabulary.find_tokens(Documents(keys, np.array([0, len(keys)])))[0]

    def _find(self, keys: Any) -> Any:
        numbers = self._numbers(keys)
        found = (
            self._values[numbers] if len(self._values) else np.empty(len(keys), self._values.dtype)
        )
        found[numbers < 0] = self.default_value._value[()]
        return found

    def size(self, name: Any = None) -> Tensor:
        return Tensor(np.int64(len(self._values)))

    def export(self, name: Any = None) -> tuple[Tensor, Tensor]:
        words = self._vocabulary.words()
        keys = array(words, string) if self.key_dtype is string else parsed(words, self.key_dtype)
        return Tensor(keys), Tensor(self._values)


class StaticVocabularyTable(_Table):
    value_dtype = int64

    def __init__(
        self,
        initializer: Any,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: Any = None,
        experimental_is_anonymous: Any = False,
    ) -> None:
        self._buckets = checks.integer("num_oov_buckets", num_oov_buckets, 1, checks.INT64_MAX)
        known = initializer or KeyValueTensorInitializer((), (), string, int64)
        self.key_dtype = as_dtype(lookup_key_dtype or known.key_dtype)
        is_alike = not initializer or self.key_dtype.is_integer == known.key_dtype.is_integer
        if known.value_dtype is not int64 or known.key_dtype not in (string, int64) or not is_alike:
            raise DTypeError("the values must be int64, and all keys either text or int64")
        self._table = StaticHashTable(known, -1)

    def _find(self, keys: Any) -> Any:
        found = self._table._find(keys)
        if (unknown := found == -1).any():
            found[unknown] = hashing.buckets(keys[unknown], self._buckets) + len(
                self._table._values
            )
        return found

    def size(self, name: Any = None) -> Tensor:
        return Tensor(np.int64(len(self._table._values) + self._buckets))


class MutableHashTable(_Table):
    """A static table, which is built again at the first look-up after a change."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: Any = None,
        checkpoint: bool = True,
        experimental_is_anonymous: Any = False,
    ) -> None:
        self.key_dtype, self.value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)
        self._default, self._made_in = default_value, row.draws
        self._items: dict[Any, Any] = {}
        self._built: StaticHashTable | None = None
        self._table()  # It checks the arguments.

    def _table(self) -> StaticHashTable:
        if self._built is None:
            keys, values = list(self._items), list(self._items.values())
            columns = KeyValueTensorInitializer(keys, values, self.key_dtype, self.value_dtype)
            self._built = StaticHashTable(columns, self._default)
        return self._built

    def _changing(self) -> dict[Any, Any]:
        if row.draws is not self._made_in:
            raise ValueError(
                "a pipeline's function cannot change a table, since its contents would then depend "
                "on threads and be lost in a restore; fill it in a loop over the dataset"
            )
        self._built = None
        return self._items

    @op
    def insert(self, keys: Any, values: Any) -> None:
        keys, values = array(keys, self.key_dtype), array(values, self.value_dtype)
        if keys.shape != values.shape:
            raise ValueError(f"values must have the keys' shape {keys.shape}, got {values.shape}")
        self._changing().update(zip(keys.ravel().tolist(), values.ravel().tolist(), strict=True))

    @op
    def remove(self, keys: Any) -> None:
        for key in array(keys, self.key_dtype).ravel().tolist():
            self._changing().pop(key, None)

    def _find(self, keys: Any) -> Any:
        return self._table()._find(keys)

    def size(self, name: Any = None) -> Tensor:
        return Tensor(np.int64(len(self._items)))

    def export(self, name: Any = None) -> tuple[Tensor, Tensor]:
        return self._table().export()


experimental = Namespace(f"{__name__}.experimental", MutableHashTable=MutableHashTable)
__getattr__ = out_of_scope(__name__)
