"""What a Parquet footer says about the nulls and the sizes of integers.

pyarrow ends the process when asked for statistics that are damaged, so they are read here, from
the footer as pyarrow writes it again: well-formed, in Thrift's compact encoding.
"""

from collections.abc import Iterator
from typing import Any

_MOST_CHUNKS = 2000  # A footer may describe a million.
# Thrift's types.
_TRUE, _FALSE, _BYTE, _I64, _DOUBLE, _BINARY, _LIST, _SET = 1, 2, 3, 6, 7, 8, 9, 10
# The numbers of Parquet's fields.
_ROW_GROUPS, _CHUNKS, _DESCRIPTION, _TYPE, _STATISTICS, _NULLS = 4, 1, 3, 1, 12, 3
_ENDS = (1, 2, 5, 6)
# Parquet's types, in the order of their numbers, with their bytes if they have one size.
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 12, "FLOAT": 4, "DOUBLE": 8}
_WIDTHS |= {"BYTE_ARRAY": 0, "FIXED_LEN_BYTE_ARRAY": 0}


class _Thrift:
    def __init__(self, data: bytes, start: int) -> None:
        self._bytes, self._at = data, start

    def _varint(self) -> int:
        number = shift = 0
        while True:
            byte, self._at = self._bytes[self._at], self._at + 1
            number, shift = number | (byte & 127) << shift, shift + 7
            if byte < 128:
                return number

    def _take(self, size: int) -> bytes:
        self._at += size
        return self._bytes[self._at - size : self._at]

    def fields(self) -> Iterator[tuple[int, int]]:
        """The number and type of each field of a struct. The caller reads its value."""
        number = 0
        while head := self._take(1)[0]:
            number = number + (head >> 4) if head >> 4 else self.value(_I64)
            yield number, head & 15

    def items(self) -> Iterator[Any]:
        size, kind = divmod(self._take(1)[0], 16)
        for _ in range(self._varint() if size == 15 else size):
            yield self.value(_BYTE if kind in (_TRUE, _FALSE) else kind)

    def value(self, kind: int) -> Any:
        if _BYTE < kind <= _I64:
            zigzag = self._varint()
            return zigzag >> 1 ^ -(zigzag & 1)
        if kind <= _FALSE:
            return kind == _TRUE
        if kind <= _BINARY:
            return self._take(self._varint() if kind == _BINARY else 8 if kind == _DOUBLE else 1)
        if kind in (_LIST, _SET):
            return list(self.items())
        return {number: self.value(inner) for number, inner in self.fields()}


def footer_of(metadata: Any) -> Any:
    """A buffer that holds a Parquet file without its data."""
    import pyarrow as pa

    metadata.write_metadata_file(footer := pa.BufferOutputStream())
    return footer.getvalue()


def _row_groups(metadata: Any) -> Iterator[Any]:
    footer = _Thrift(footer_of(metadata).to_pybytes(), len(b"PAR1"))
    for number, kind in footer.fields():
        if number == _ROW_GROUPS:
            yield from footer.items()
            return
        footer.value(kind)


def has_whole_statistics(metadata: Any) -> bool:
    """Whether each chunk has its column's type, and least and greatest values of that size."""
    columns = list(map(metadata.schema.column, range(metadata.num_columns)))
    kinds = [list(_WIDTHS).index(column.physical_type) for column in columns]
    widths = [_WIDTHS[column.physical_type] or column.length for column in columns]
    for group in _row_groups(metadata):
        for kind, width, chunk in zip(kinds, widths, group[_CHUNKS], strict=False):
            described = chunk.get(_DESCRIPTION, {})
            ends = (end for n, end in described.get(_STATISTICS, {}).items() if n in _ENDS)
            if described.get(_TYPE) != kind or any(len(end) < width for end in ends):
                return False
    return True


def nulls_and_extents(metadata: Any, names: set[str]) -> tuple[set[str], dict[str, int]]:
    """Which of these columns of integers are known to have nulls; and their largest sizes."""
    stored = enumerate(map(metadata.schema.column, range(metadata.num_columns)))
    wanted = {number: column.path for number, column in stored if column.path in names}
    with_nulls, extents = set(), dict.fromkeys(names, 0)
    most_groups = _MOST_CHUNKS // metadata.num_columns + 1 if wanted else 0
    for _, group in zip(range(most_groups), _row_groups(metadata), strict=False):
        for number, chunk in enumerate(group[_CHUNKS]):
            if name := wanted.get(number):
                found = chunk.get(_DESCRIPTION, {}).get(_STATISTICS, {})
                if found.get(_NULLS):
                    with_nulls.add(name)
                ends = (int.from_bytes(found.get(n, b"")[:8], "little", signed=True) for n in _ENDS)
                extents[name] = max(extents[name], *map(abs, ends))
    return with_nulls, extents
