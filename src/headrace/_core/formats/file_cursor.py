"""Streaming the records of one file, from its bytes."""

from abc import abstractmethod
from typing import Any

from headrace._core.data.block import Block
from headrace._core.data.errors import DataError
from headrace._core.formats.protocol import WHOLE, Part
from headrace._core.formats.stamped import StampedCursor
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.storage.paths import opening_once
from headrace._core.storage.streams import Stream


class FileCursor(StampedCursor):
    """Feeds a file's bytes to `_parse`. Damage that it cannot read past is one error, and the end.

    The bookmark is the offset in the uncompressed bytes and the count of lines or records before.
    """

    max_record_bytes: int

    def __init__(self, context: Context, path: str, part: Part = WHOLE) -> None:
        super().__init__(context, path)
        self.offset, self.count, self.stop = part.start, part.first_row or 0, part.stop
        self._stream: Stream | None = None
        self._data = b""
        self.step = min(context.read_bytes, 16 * context.block_rows)
        self._at_end = self._needs_more = self._finished = False
        self._damage: Exception | None = None
        self._reservation = context.reserve(f"a long record of {path}", "check the file")
        self._buffer = context.allowance()

    @abstractmethod
    def _open(self) -> Stream:
        """Open the file. Unless resuming, set `offset` and `count` to the first record."""

    @abstractmethod
    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        """The whole records at the start of `data`, and their length. Advances `count`."""

    @abstractmethod
    def _too_long(self) -> DataError:
        """The error for a record at `offset` that exceeds `max_record_bytes`."""

    def _produce(self, wanted: int) -> Block | None:
        if self._finished:
            return None
        try:
            return self._next_block()
        except (DataError, OSError) as error:
            return self._last_row(error)

    def _next_block(self) -> Block | None:
        stream = self._stream or self._start()
        if self._needs_more:
            if self._damage:
                raise self._damage
            if len(self._data) > self.max_record_bytes:
                raise self._too_long()
        if self._needs_more or not self._data:
            self._read_more(stream)
        block, used = self._parse(self._data, self._at_end)
        self._data, self.offset = self._data[used:], self.offset + used
        self._needs_more = not used
        if self._at_end and not (used or block.rows):
            self.close()
            return None
        if used:
            # Read ahead before handing the block on. A read releases the GIL, and a thread that
            # is busy with this block would keep the next parse waiting for it.
            self._read_more(stream)
        return block

    def _read_more(self, stream: Stream) -> None:
        if (
            self._at_end
            or self._damage
            or not (self._needs_more or 2 * len(self._data) < self.step)
        ):
            return
        # Doubling, so that a long record is scanned only a few times.
        held = len(self._data)
        size = min(max(self.step, held), self.max_record_bytes + 1 - held)
        if self.stop is not None:
            size = min(size, self.stop - self.offset - held)
        self._reservation.check(2 * (held + size) if held >= BLOCK_BYTES else 0)
        try:
            self._data = stream.read_after(self._data, size) if size > 0 else self._data
        except (DataError, OSError) as error:  # The records already read come first.
            self._damage = error
        else:
            self._at_end = len(self._data) == held

    def _start(self) -> Stream:
        with opening_once():
            stream = self._stream = self._open()
        self._opened(stream.file)
        self._buffer.resize(2 * self.step)  # The block that was handed on, and the next.
        stream.read_ahead(self.context, self.stop)
        stream.seek(self.offset)
        return stream

    def _bookmark(self) -> Any:
        return None if self._finished else (self.offset, self.count)

    def _resume(self, bookmark: Any) -> None:
        self.offset, self.count = bookmark
        self._start()

    def close(self) -> None:
        self._finished, self._data = True, b""
        self._buffer.resize(0)
        if self._stream:
            self._stream.close()
