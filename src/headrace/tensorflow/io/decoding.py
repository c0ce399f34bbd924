"""From bytes to values: CSV lines, raw memory, base64, compressed data and serialized tensors."""

import base64
import re
import zlib
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.machine import check_fits
from headrace.io import tensors
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import DType, as_dtype, string
from headrace.tensorflow.errors import DataLossError, DTypeError
from headrace.tensorflow.strings.each import each, items, scalar
from headrace.tensorflow.strings.numbers import parsed
from headrace.tensorflow.tensor import OBJECT
from headrace.tensorflow.wrapping import op

__all__ = [
    "decode_base64", "decode_compressed", "decode_csv", "decode_raw", "encode_base64",
    "parse_tensor", "serialize_tensor",
]  # fmt: skip

_MOST_UNPACKED_BYTES = 1 << 31
_WEB_SAFE = re.compile(rb"(?:[\w-]{4})*(?:[\w-]{2}(?:==)?|[\w-]{3}=?)?")


def _cells(line: bytes, mark: bytes, has_quotes: bool) -> list[bytes]:
    if not (has_quotes and b'"' in line) and b"\n" not in line and b"\r" not in line:
        return line.split(mark) if line else []
    delimiter, cells, start = re.escape(mark), [], 0
    forms = rb'(?:"((?:[^"]|"")*+)"|([^"%s\r\n]*+))' if has_quotes else rb"()([^%s\r\n]*+)"
    cell = re.compile(rb"[\r\n]*+" + forms % delimiter + rb"(%s|\Z)" % delimiter)
    while found := cell.match(line, start):
        cells.append(found[1].replace(b'""', b'"') if found[1] else found[2] or b"")
        if not found[3]:
            return cells
        start = found.end()
    raise ValueError(f"{checks.brief(line)} has a stray quote or line break")


def _value(cell: bytes, default: Any, missing: tuple[bytes, bytes], number: int) -> Any:
    """`_column` for one record, where the usual cells need no arrays."""
    given = default[0] if type(default) is list and len(default) == 1 else default
    if cell not in missing:
        kind = type(given)
        if kind is str or kind is bytes:
            return cell
        if kind is int and cell.isdigit() and len(cell) < 10 and abs(given) < 2**31:
            return np.int32(int(cell))
        if kind is float and len(cell) < 30 and cell.replace(b".", b"", 1).isdigit():
            return np.float32(float(cell))
    return _column((cell,), default, missing, number).reshape(())


def _column(cells: Any, default: Any, missing: tuple[bytes, bytes], number: int) -> Any:
    given = np.zeros(0, default.stored) if type(default) is DType else array(default)
    if given.size > 1 or given.ndim > 1:
        raise ValueError(
            f"each of record_defaults has at most one value, got the shape {given.shape}"
        )
    if b"" not in cells and missing[1] not in cells:
        return (
            np.array(cells, OBJECT)
            if given.dtype == OBJECT
            else parsed(cells, as_dtype(given.dtype))
        )
    if not given.size:
        raise ValueError(f"field {number} is required, but a record lacks it")
    result, present = np.full(len(cells), given, given.dtype), [c not in missing for c in cells]
    result[present] = _column([c for c in cells if c not in missing], default, missing, number)
    return result


@op
def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Any = None,
) -> Any:
    lines, mark, count = array(records, string), scalar(field_delim), len(record_defaults)
    if len(mark) != 1:
        raise ValueError(f"field_delim must be one byte, got {checks.brief(field_delim)}")
    rows = [_cells(line, mark, use_quote_delim) for line in items(lines)]
    if select_cols is not None:
        if len(select_cols) != count or sorted({-1, *select_cols})[1:] != list(select_cols):
            raise ValueError("select_cols must rise, and have a column for each of record_defaults")
        rows = [[row[n] for n in select_cols if n < len(row)] for row in rows]
    for number, row in enumerate(rows):
        if len(row) != count:
            raise ValueError(
                f"record {number} has {len(row)} fields, but there are {count} defaults"
            )
    columns, missing = zip(*rows, strict=True) if rows else [()] * count, (b"", scalar(na_value))
    if not lines.ndim:
        pairs = enumerate(zip(rows[0], record_defaults, strict=True))
        return [_value(cell, default, missing, number) for number, (cell, default) in pairs]
    return [
        _column(cells, default, missing, number).reshape(lines.shape)
        for number, (cells, default) in enumerate(zip(columns, record_defaults, strict=True))
    ]


@op
def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, fixed_length: Any = None
) -> Any:
    values, dtype = array(input_bytes, string), as_dtype(out_type).stored
    parts = items(values)
    if dtype == OBJECT:
        raise DTypeError("out_type must be a dtype of numbers, got string")
    if fixed_length is not None:
        size = checks.integer("fixed_length", int(fixed_length), 1)
        check_fits(size * len(parts), "the padded bytes", "lower fixed_length")
        parts = [part[:size].ljust(size, b"\0") for part in parts]
    sizes = set(map(len, parts)) or {0}
    if len(sizes) > 1 or (size := sizes.pop()) % dtype.itemsize:
        raise ValueError(f"input_bytes must all have one length, a multiple of {dtype.itemsize}")
    found = tensors.from_memory(b"".join(parts), dtype)
    return (found if little_endian else found.byteswap()).reshape(
        *values.shape, size // dtype.itemsize
    )


@op
def encode_base64(input: Any, pad: bool = False) -> Any:
    return each(lambda data: base64.urlsafe_b64encode(data).rstrip(b"" if pad else b"="), input)


def _from_base64(text: bytes) -> bytes:
    if not _WEB_SAFE.fullmatch(text):
        raise ValueError(
            f"{checks.brief(text)} is not web-safe base64, which has - and _ for + and /"
        )
    return base64.urlsafe_b64decode(text + b"==")


@op
def decode_base64(input: Any) -> Any:
    return each(_from_base64, input)


@op
def decode_compressed(bytes: Any, compression_type: str = "") -> Any:
    if (window := {"": 0, "ZLIB": 15, "GZIP": 31}.get(compression_type)) is None:
        raise ValueError(f"compression_type must be '', 'ZLIB' or 'GZIP', got {compression_type!r}")

    def unpacked(data: Any) -> Any:
        stream = zlib.decompressobj(window)
        try:
            found = stream.decompress(data, _MOST_UNPACKED_BYTES)
        except zlib.error as error:
            raise DataLossError(f"bytes is not {compression_type} data: {error}") from None
        if not stream.eof:
            raise DataLossError("bytes is cut short, or unpacks to over 2 GiB")
        return found

    return each(unpacked, bytes) if window else array(bytes, string)


@op
def serialize_tensor(tensor: Any) -> Any:
    return tensors.serialize_tensor(np.asarray(array(tensor)))


@op
def parse_tensor(serialized: Any, out_type: Any) -> Any:
    if (data := array(serialized, string)).ndim:
        raise ValueError(f"serialized must be one tensor's bytes, got the shape {data.shape}")
    return tensors.parse_tensor(data.item(), as_dtype(out_type).dtype)
