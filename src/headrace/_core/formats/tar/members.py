"""The members of a tar file, in the USTAR, PAX and GNU dialects.

`tarfile` is ten times slower, cannot go on after a damaged header, and ends silently at one.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

BLOCK = 512
MAX_MEMBER_BYTES = 1 << 30
_MAX_EXTENSION_BYTES = 1 << 20
_ZEROS = bytes(BLOCK)
_REGULAR, _WITHOUT_DATA, _EXTENSIONS = b"0\x007", b"123456", b"xXLK"
_SPARSE, _LONG_NAME, _LONG_LINK = b"SLK"
_IS_SPARSE = "it is stored as a sparse file; write the archive without --sparse"
_LINKS = {
    ord("1"): "it is a hard link, with no content; write the archive with `tar --hard-dereference`",
    ord("2"): "it is a symbolic link, with no content; write the archive with `tar --dereference`",
}
UNREADABLE = {_IS_SPARSE, *_LINKS.values()}  # The problems of members whose headers are sound.
HUGE_HEADER = "an extended header is larger than the limit of 1 MiB; write the archive again"
_DAMAGED = "is damaged; write or copy the file again"


class Bytes(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> bytes: ...


class Member(NamedTuple):
    start: int  # Of its first header.
    name: bytes | None  # None for a block of zeros, which ends an archive.
    content: int = 0  # Where its bytes begin.
    size: int = -1  # Negative unless it is a regular file.
    problem: str = ""


def text_of(name: bytes | None) -> str:
    return (name or b"").decode("utf-8", "surrogateescape")


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for what octal digits cannot hold.
        return int.from_bytes(field[1:], "big")
    return int(field.rstrip(b"\0 ") or b"0", 8)


def stated_size(header: bytes) -> int:
    """Negative if this is no sound header."""
    try:
        size, stated = _number(header[124:136]), _number(header[148:156])
    except (ValueError, IndexError):
        return -1
    # Adler-32's low half is one plus the sum of the bytes, modulo 65521. The checksum's own eight
    # bytes count as spaces.
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[148:156]) + 256
    if (total - stated) % 65521 == 0:
        return size
    signed = sum(memoryview(header[:148] + header[156:]).cast("b")) + 256  # As old tars count.
    return size if signed == stated else -1


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _pax_records(text: bytes) -> dict[bytes, bytes]:
    """Each is "LENGTH KEY=VALUE\\n", where the length counts all of it."""
    records, at = {}, 0
    while at < len(text) and text[at]:
        space = text.index(b" ", at)
        end = at + int(text[at:space])
        key, equals, value = text[space + 1 : end - 1].partition(b"=")
        if end <= space or not equals or text[end - 1 : end] != b"\n":
            raise ValueError
        records[key], at = value, end
    if not records.get(b"size", b"0").isdigit():
        raise ValueError
    return records


def members(data: Bytes) -> Iterator[Member]:
    """Up to the last whole header. That member's content may reach beyond the data."""
    at = start = 0
    end, problem = len(data), ""
    extended: dict[bytes, bytes] = {}
    while at + BLOCK <= end:
        header = data[at : at + BLOCK]
        at += BLOCK
        if header == _ZEROS and start == at - BLOCK:
            yield Member(start, None)
        elif (size := stated_size(header)) < 0:
            while at + BLOCK <= end and stated_size(data[at : at + BLOCK]) < 0:
                at += BLOCK
            yield Member(
                start, extended.get(b"path") or _name(header), at, 0, f"its header {_DAMAGED}"
            )
        elif (kind := header[156]) in _EXTENSIONS:
            if size > _MAX_EXTENSION_BYTES:  # To go on, a stream would have to hold it all.
                yield Member(start, _name(header), at, size, HUGE_HEADER)
                return
            text = data[at : at + size]
            at += size + -size % BLOCK
            try:
                if kind == _LONG_NAME:
                    extended[b"path"] = text.partition(b"\0")[0]
                elif kind != _LONG_LINK:
                    extended |= _pax_records(text)
            except ValueError:
                problem = f"its extended header {_DAMAGED}"
            continue
        else:
            name = _name(header)
            if extended:
                name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or name
                size = int(extended.get(b"size", b"%d" % size)[:40])
                if any(key.startswith(b"GNU.sparse.") for key in extended):
                    problem = _IS_SPARSE
            if kind == _SPARSE:
                problem = _IS_SPARSE
            elif kind in _LINKS and not problem:
                problem, size = _LINKS[kind], 0
            is_file = kind in _REGULAR or problem
            yield Member(start, name, at, size if is_file else -1, problem)
            at += 0 if kind in _WITHOUT_DATA else size + -size % BLOCK
        start, problem, extended = at, "", {}
