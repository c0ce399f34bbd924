"""Where the tokens of a file lie, from a header or Megatron's index. All is little-endian."""

import io
import math
import struct
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from headrace._core.data.checks import brief
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError, TransferError
from headrace._core.data.spans import offsets_of
from headrace._core.data.spec import as_dtype
from headrace._core.formats.protocol import FirstPaths
from headrace._core.storage import paths
from headrace._core.storage.files import is_outage
from headrace._core.storage.streams import Stream, open_stream
from headrace._core.storage.urls import with_suffix

_LLM_C_HEADER_BYTES = 1024
_LLM_C = {struct.pack("<ii", 20240520, 1): "<u2", struct.pack("<ii", 20240801, 7): "<u4"}
_LLM_C_MAGICS = tuple(start[:4] for start in _LLM_C)
_NPY_MOST_HEADER_BYTES = 4096
_MEGATRON_MAGIC = b"MMIDIDX\0\0"
_MEGATRON_HEADER = struct.Struct("<9sQBQQ")  # Magic, version, dtype, sequences, documents plus one.
_MEGATRON_DTYPES = dict(enumerate(["u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2"], 1))


def token_dtype(name: str, value: Any) -> np.dtype[Any] | None:
    if value is None:
        return None
    dtype = as_dtype(name, value)
    if isinstance(dtype, type) or dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a dtype of numbers, such as 'uint16'; got {brief(value)}")
    return dtype


def starts_as_llm_c(head: bytes) -> bool:
    return head.startswith(_LLM_C_MAGICS)


class Layout(NamedTuple):
    kind: str
    dtype: np.dtype[Any]
    start: int = 0  # Of the first token, in bytes.
    end: int | None = None  # Of the last, if a header or an index states it.

    def misfit(self, path: str, size: int) -> DataError | None:
        """What is wrong with a file of `size` bytes."""
        if self.end is not None and size != self.end:
            return DataError(
                f"{path}, offset {size}: the file ends here, but {self.kind} says that it has "
                f"{self.end} bytes; copy it again"
            )
        if (size - self.start) % self.dtype.itemsize:
            return DataError(
                f"{path}, offset {size}: the file ends inside a token of {self.dtype}; check "
                "dtype, or copy it again"
            )
        return None


def _only_looks_compressed(head: bytes) -> bool:
    """Raw tokens may begin with the short signature of gzip or zlib by chance."""
    if not head.startswith((b"\x1f\x8b", b"\x78")):
        return False
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        inflated = inflater.decompress(head, 1 << 23)
    except zlib.error:
        return True
    return not (inflated or inflater.eof)


def _read(stream: Stream, size: int) -> bytes:
    parts = []
    while size and (part := stream.read(min(size, 1 << 26))):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _npy_layout(path: str, head: bytes) -> Layout:
    file = io.BytesIO(head)
    try:
        is_short = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
    except Exception:  # NumPy lets the errors of Python's parser through.
        raise DataError(f"{path} has a damaged .npy header; copy it again") from None
    if by_column or dtype.kind not in "iuf" or dtype != dtype.newbyteorder("<"):
        raise DataError(
            f"{path} holds {dtype}{' in Fortran order' * by_column}, but tokens are little-endian "
            "numbers in C order; save them as such"
        )
    start = file.tell()
    return Layout("its .npy header", dtype, start, start + math.prod(shape) * dtype.itemsize)


class MegatronIndex:
    """The `.idx` file beside a `.bin` file."""

    def __init__(self, tokens_path: str) -> None:
        self.path = with_suffix(tokens_path, ".idx", in_place_of=".bin")
        with open_stream(self.path, "") as stream:
            header = _read(stream, _MEGATRON_HEADER.size)
        if len(header) < _MEGATRON_HEADER.size:
            raise self._damaged("it is cut short")
        magic, version, code, self._sequences, self._bounds = _MEGATRON_HEADER.unpack(header)
        if (magic, version) != (_MEGATRON_MAGIC, 1) or code not in _MEGATRON_DTYPES:
            raise self._damaged("its header is not that of version 1")
        size = paths.file_size(self.path)
        if size is not None and size < len(header) + 12 * self._sequences + 8 * self._bounds:
            raise self._damaged("it is cut short")
        self.dtype = np.dtype(_MEGATRON_DTYPES[code])

    def _damaged(self, problem: str) -> DataError:
        return DataError(f"{self.path} is not a whole Megatron index: {problem}; copy it again")

    def _numbers(self, offset: int, dtype: str, count: int) -> Indices:
        size = count * np.dtype(dtype).itemsize
        with open_stream(self.path, "") as stream:
            stream.seek(_MEGATRON_HEADER.size + offset)
            data = _read(stream, size)
        if len(data) < size:
            raise self._damaged("it is cut short")
        return np.frombuffer(data, dtype).astype(np.int64)

    def token_bytes(self) -> int:
        if not (count := self._sequences):
            return 0
        length = int(self._numbers(4 * count - 4, "<i4", 1)[0])
        return int(self._numbers(12 * count - 8, "<i8", 1)[0]) + length * self.dtype.itemsize

    def document_edges(self) -> Indices:
        """The offsets between documents, each of which is a run of sequences."""
        count = self._sequences
        lengths = self._numbers(0, "<i4", count)
        edges = offsets_of(lengths * self.dtype.itemsize)
        if (lengths < 0).any() or (edges[:-1] != self._numbers(4 * count, "<i8", count)).any():
            raise self._damaged("its lengths and offsets disagree")
        bounds = self._numbers(12 * count, "<i8", self._bounds)
        if not len(bounds) or bounds[0] or bounds[-1] != count or (bounds[1:] < bounds[:-1]).any():
            raise self._damaged("its documents do not cover its sequences")
        return edges[bounds]


@dataclass(frozen=True)
class TokenFiles:
    """A reader's files, which must all have the dtype that is given, or else that of the first."""

    given_dtype: np.dtype[Any] | None
    compression: str | None
    first_paths: FirstPaths

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """Of the rows."""
        if self.given_dtype is not None:
            return self.given_dtype.newbyteorder("=")
        for path in self.first_paths():
            return self._found_layout(path).dtype.newbyteorder("=")
        raise ValueError("dtype is unknown, because filenames is empty; pass dtype")

    def open(self, path: str) -> Stream:
        may_be_raw = not paths.base_name(path).lower().endswith((".gz", ".gzip", ".zlib"))
        return open_stream(
            path, self.compression, lambda h: may_be_raw and _only_looks_compressed(h)
        )

    def layout(self, path: str) -> Layout:
        layout = self._found_layout(path)
        if layout.dtype.name != self.dtype.name:
            wanted = "the first file has" if self.given_dtype is None else "dtype is"
            raise DataError(
                f"{path} holds {layout.dtype.name}, as {layout.kind} says, but {wanted} "
                f"{self.dtype}; leave dtype out, and give each dtype a TokenDataset of its own"
            )
        return layout

    def _found_layout(self, path: str) -> Layout:
        with self.open(path) as stream:
            head = _read(stream, 12)
            if head.startswith(npy.MAGIC_PREFIX):
                return _npy_layout(path, head + _read(stream, _NPY_MOST_HEADER_BYTES))
        if head.startswith(_MEGATRON_MAGIC):
            raise DataError(f"{path} is a Megatron index; name the .bin file beside it instead")
        if starts_as_llm_c(head):
            if head[:8] not in _LLM_C or len(head) < 12:
                raise DataError(f"{path} has an llm.c header of an unknown version, or a cut one")
            dtype, count = np.dtype(_LLM_C[head[:8]]), int.from_bytes(head[8:], "little")
            end = _LLM_C_HEADER_BYTES + count * dtype.itemsize
            return Layout("its llm.c header", dtype, _LLM_C_HEADER_BYTES, end)
        if index := megatron_index(path, is_optional=self.given_dtype is not None):
            return Layout("its Megatron index", index.dtype, 0, index.token_bytes())
        if self.given_dtype is None:
            raise DataError(
                f"{path} has neither an llm.c header nor a Megatron index beside it, so its dtype "
                "is unknown; pass dtype, such as 'uint16'"
            )
        return Layout("", self.given_dtype)


def megatron_index(path: str, *, is_optional: bool = False) -> MegatronIndex | None:
    """With `is_optional`, one that the server refuses counts as none.

    A store may refuse what is missing, and a URL's signature fits one file.
    """
    try:
        return MegatronIndex(path) if paths.base_name(path).endswith(".bin") else None
    except FileNotFoundError:
        return None
    except TransferError as error:
        if is_outage(error):
            raise
        if is_optional:
            return None
        error.strerror = f"{error.strerror}. If there is no such index, pass dtype and length"
        raise
