"""Recognising compressed data, and decompressing it."""

import itertools
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from isal import isal_zlib

from headrace._core.data.errors import DataError

Read = Callable[[int], bytes]

# How the codecs report damage. A failure to read the file is an OSError too.
ERRORS: Any = (EOFError, OSError, zlib.error, isal_zlib.error)

# Fixed, so that how much is recovered before damage does not depend on how the stream is read.
_COMPRESSED_STEP = 1 << 16
_PLAIN_STEP = 1 << 18
# About what a decoder holds, with these steps, for a file written at the usual levels.
DECODER_BYTES = {
    "GZIP": 1 << 20,
    "ZLIB": 1 << 20,
    "ZSTD": 4 << 20,
    "BZ2": 4 << 20,
    "XZ": 9 << 20,
    "LZ4": 9 << 20,
}
_SUFFIXES = {
    ".gz": "GZIP",
    ".gzip": "GZIP",
    ".zlib": "ZLIB",
    ".zst": "ZSTD",
    ".bz2": "BZ2",
    ".xz": "XZ",
    ".lzma": "XZ",
    ".lz4": "LZ4",
}
_SIGNATURES = {
    "GZIP": rb"\x1f\x8b\x08",
    "ZSTD": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18\x04\0\0\0",  # The second is how pzstd begins.
    "BZ2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "ZLIB": rb"\x78[\x01\x5e\x9c\xda]",
    "XZ": rb"\xfd7zXZ\0",
    "LZ4": rb"\x04\x22\x4d\x18[\x40-\x7f][\x40\x50\x60\x70]",
}
# Whole files that no reader takes, and that would otherwise pass for tokens or for damage.
_UNREAD = {
    rb"(?s)PK\x03\x04[\x0a-\x3f][\0\3]..[\0-\x63]\0": (
        "a zip archive, as .npz files and Excel workbooks are too; unpack it, name a member as in "
        "'zip://member::archive.zip', or save a workbook as CSV"
    ),
    rb"7z\xbc\xaf\x27\x1c": "a 7z archive; unpack it",
    rb"Rar!\x1a\x07": "a RAR archive; unpack it",
    rb"\xff\x06\0\0sNaPpY": "compressed with Snappy; unpack it",
}


def detect(path: str, head: bytes) -> str:
    for signature, what in _UNREAD.items():
        if re.match(signature, head):
            raise DataError(f"{path} is {what}")
    for name, signature in _SIGNATURES.items():
        if re.match(signature, head) and (head[:2] != b"x^" or _inflates(head)):
            return name
    # A file cut or damaged inside its signature is known by its name alone.
    by_name = (name for suffix, name in _SUFFIXES.items() if path.lower().endswith(suffix))
    name = next(by_name, "")
    is_cut = len(head) < 10 and (head[:1] in b"\x04\x1f\x28\x78\xfd" or b"BZh".startswith(head[:3]))
    if name and (is_cut or re.search(rb"[\x00-\x08]", head)):
        return name
    return "GZIP" if head == b"\x1f\x8b" else ""


def _inflates(head: bytes) -> bool:
    """Text, too, can start with x^."""
    try:
        inflater = zlib.decompressobj()
        inflater.decompress(head, _PLAIN_STEP)
    except zlib.error:
        return False
    return inflater.eof or not head.isascii()


def _gzip_pieces(read: Read) -> Iterator[bytes]:
    def readinto(space: memoryview) -> int:
        data = read(len(space))
        space[: len(data)] = data
        return len(data)

    # The raw reader under isal's IGzipFile, which would drop the good bytes of a read that fails.
    source: Any = SimpleNamespace(read=read, readinto=readinto)
    reader = isal_zlib._GzipReader(source, _COMPRESSED_STEP)
    piece = memoryview(bytearray(_PLAIN_STEP))
    while True:
        start = reader.tell()
        try:
            size = reader.readinto(piece)
        except ERRORS:
            yield bytes(piece[: reader.tell() - start])
            raise
        if not size:
            return
        yield bytes(piece[:size])


def _lz4_pieces(read: Read) -> Iterator[bytes]:
    import pyarrow

    source = SimpleNamespace(closed=False, read=read, close=lambda: None)
    reader = pyarrow.CompressedInputStream(pyarrow.PythonFile(source, "r"), "lz4")
    yield from iter(lambda: reader.read(_COMPRESSED_STEP), b"")


def _joined_pieces(
    read: Read, decompressor: Callable[[], Any], damage: type[Exception] = zlib.error
) -> Iterator[bytes]:
    """Streams, end to end, which may be followed by zeros.

    `BZ2File` and `LZMAFile` silently end at a later stream that is damaged. pyarrow refuses the
    zeros, and drops the good bytes before a cut.
    """
    steps = iter(lambda: read(_COMPRESSED_STEP), b"")
    data = next(steps)
    while data:
        stream = decompressor()
        while not stream.eof:
            try:
                piece = stream.decompress(data, _PLAIN_STEP)
            except damage as error:
                raise OSError(str(error)) from None
            yield piece
            data = getattr(stream, "unconsumed_tail", b"")
            if not (piece or data or stream.eof or (data := next(steps, b""))):
                raise EOFError
        rest = (step.lstrip(b"\0") for step in itertools.chain([stream.unused_data], steps))
        data = next(filter(None, rest), b"")


def _bz2_pieces(read: Read) -> Iterator[bytes]:
    import bz2  # Some builds of Python lack it.

    return _joined_pieces(read, bz2.BZ2Decompressor)


def _xz_pieces(read: Read) -> Iterator[bytes]:
    import lzma

    return _joined_pieces(read, lzma.LZMADecompressor, lzma.LZMAError)


def _zstd_pieces(read: Read) -> Iterator[bytes]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    window = zstd.DecompressionParameter.window_log_max
    widest = {int(window): window.bounds()[1]}  # For --long=31. It fills only as it is used.
    return _joined_pieces(read, lambda: zstd.ZstdDecompressor(options=widest), zstd.ZstdError)


READERS: dict[str, Callable[[Read], Iterator[bytes]]] = {
    "GZIP": _gzip_pieces,
    "ZSTD": _zstd_pieces,
    "BZ2": _bz2_pieces,
    "ZLIB": lambda read: _joined_pieces(read, zlib.decompressobj),
    "XZ": _xz_pieces,
    "LZ4": _lz4_pieces,
}
