"""Walking and editing protocol buffers in their encoded form.

Parsing a graph would copy every constant in it. Here a field that is left alone is never read.
"""

from collections.abc import Callable, Iterator

from headrace.io.serializing import length_delimited

Edit = Callable[[int, memoryview], bytes | None]
"""From a field's number and content to its new content, or None to leave it."""


class MalformedError(ValueError):
    """The bytes are not a protocol buffer."""


def varint(data: memoryview, at: int = 0) -> tuple[int, int]:
    """The number at an offset, and the offset after it."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, at + index + 1
    raise MalformedError("a number has no end")


def fields(message: memoryview, over: int = -1) -> Iterator[tuple[int, memoryview, int, int]]:
    """The number, content, start and end of each field whose content is `over` that many bytes."""
    at, size = 0, len(message)
    while at < size:
        start, key = at, message[at]
        key, at = (key, at + 1) if key < 128 else varint(message, at)
        match key & 7:
            case 2 if at < size and message[at] < 128:
                end = at + 1 + message[at]
                at += 1
            case 2:
                length, at = varint(message, at)
                end = at + length
            case 0:
                end = varint(message, at)[1]
            case 1:
                end = at + 8
            case 5:
                end = at + 4
            case other:
                raise MalformedError(f"a field has the unknown wire type {other}")
        if end > size or key < 8:
            raise MalformedError("a field has no number, or is longer than its message")
        if end - at > over:
            yield key >> 3, message[at:end], start, end
        at = end


def first(message: memoryview, *path: int) -> memoryview:
    """The content at a path of field numbers. An absent field is empty."""
    for wanted in path:
        found = (content for number, content, _, _ in fields(message) if number == wanted)
        message = next(found, message[:0])
    return message


def text(message: memoryview, *path: int) -> str:
    return str(first(message, *path), errors="backslashreplace")


def edited(message: memoryview, edit: Edit, over: int = -1) -> bytes | None:
    """The message with `edit` applied to fields `over` that size, or None if it changed none."""
    pieces: list[bytes | memoryview] = []
    done = 0
    for number, content, start, end in fields(message, over):
        if (replacement := edit(number, content)) is not None:
            pieces += message[done:start], length_delimited(number, replacement)
            done = end
    return b"".join([*pieces, message[done:]]) if pieces else None


def edited_at(
    message: memoryview, path: tuple[int, ...], edit: Callable[[memoryview], bytes | None]
) -> bytes | None:
    """As `edited`, for every field at a path of field numbers."""
    if not path:
        return edit(message)
    return edited(
        message, lambda number, held: edited_at(held, path[1:], edit) if number == path[0] else None
    )
