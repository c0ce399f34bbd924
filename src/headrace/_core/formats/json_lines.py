"""Reading JSON Lines files, and files that are one JSON array of records."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from headrace._core.data import _native, checks
from headrace._core.data.block import Block
from headrace._core.data.byte_strings import ByteStrings
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.data.python_rows import PythonRows
from headrace._core.data.spans import offsets_of
from headrace._core.formats.first_row import spec_of_first_row
from headrace._core.formats.json_arrays import Form, as_lines, form_of, without_separator
from headrace._core.formats.protocol import PLAIN_FLAGS, Description, FirstPaths, Flags, has_suffix
from headrace._core.formats.records import Locate
from headrace._core.formats.text_lines import TextLines
from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.storage.encoding import encoding_name
from headrace._core.storage.paths import base_name
from headrace._core.storage.streams import Stream

MAX_DEPTH = 60  # Elements may be 64 deep, which leaves room for `zip` and the like.
_SUFFIXES = "jsonl|ndjson|jsonlines"
_MOST_FILES_COMPARED = 4
_SPACE = b" \t\r\n"
_IS_SPACE = np.isin(np.arange(256), list(_SPACE))
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class JsonLines(TextLines):
    operator = "read_json_lines"
    name = "jsonl"
    row_name = "record"  # Blank lines are none.
    spec_is_known = False  # One record says little about the next.

    def __init__(
        self,
        compression: str | None,
        encoding: str | None,
        columns: Sequence[str] | None,
        first_paths: FirstPaths,
    ) -> None:
        super().__init__(compression, encoding)
        self._columns, self._first_paths = columns, first_paths
        self._found_arrays: dict[str, bool] = {}  # As each file was when it was last opened.

    def arguments(self) -> str:
        return f"{super().arguments()}, columns={self._columns and list(self._columns)}"

    def spec(self) -> Any:
        return spec_of_first_row(self, self._first_paths)

    def _form(self, path: str) -> Form:
        with contextlib.suppress(DataError), super().open_bytewise(path) as stream:
            return form_of(stream, has_suffix(base_name(path).lower(), "json"))
        return Form.LINES  # Reading reports the damage in its place.

    def _is_array(self, path: str) -> bool:
        if (form := self._form(path)) is not Form.ARRAY_ON_ONE_LINE:
            return form is Form.ARRAY
        # Among files of conversations, say, one may happen to hold only one.
        others = itertools.islice(self._first_paths(), _MOST_FILES_COMPARED)
        return not any(self._form(other) is Form.LINES_OF_ARRAYS for other in others)

    def _was_array(self, path: str) -> bool:
        if path not in self._found_arrays:
            self._found_arrays[path] = self._is_array(path)
        return self._found_arrays[path]

    def open_bytewise(self, path: str) -> Stream:
        with contextlib.ExitStack() as on_failure:
            stream = on_failure.enter_context(super().open_bytewise(path))
            is_usual = not stream.compression and stream.file.read(0, 1) == b"{"
            is_array = self._found_arrays[path] = not is_usual and self._is_array(path)
            on_failure.pop_all()
        return as_lines(stream, path) if is_array else stream

    def size_if_seekable(self, path: str) -> int | None:
        size = super().size_if_seekable(path)
        return None if size is None or self._is_array(path) else size  # Its lines are no records.

    def index_kind(self, head: bytes) -> str:
        is_bracketed = head.removeprefix(codecs.BOM_UTF8).lstrip(_SPACE).startswith(b"[")
        return super().index_kind(head) + "-in-brackets" * is_bracketed

    def has_only_carriage_returns(self, text: bytes) -> bool:
        return False  # Such a file is one line that is no JSON, and its error names the cause.

    def lines(self, spans: ByteStrings, locate: Locate) -> Block:
        lines = _filled_lines(spans)
        records, problems = self._records(spans, spans.starts[lines], spans.stops[lines])
        if self._columns is not None:
            for row, record in enumerate(records):
                try:
                    records[row] = {name: record[name] for name in self._columns}
                except (KeyError, TypeError):
                    problems.setdefault(row, self._missing_column(record))
                    records[row] = None
        block = Block.of_column(PythonRows(records))
        block.errors = {}
        for row in sorted(problems):
            path, number, offset = locate(int(lines[row]))
            # An array's opening bracket has ended a line.
            unit, first = ("record", 0) if self._was_array(path) else ("line", 1)
            place = (
                f"the {unit} at offset" if number is None else f"{unit} {number + first}, offset"
            )
            block.errors[row] = DataError(f"{path}, {place} {offset}: {problems[row]}")
        return block

    def _records(
        self, spans: ByteStrings, starts: Indices, stops: Indices
    ) -> tuple[list[Any], dict[int, str]]:
        """msgspec is the fast path. It leaves NaN, half a surrogate pair and all errors to json."""
        import msgspec

        decoder, view = msgspec.json.Decoder(), spans.values.data
        decode, bounds = decoder.decode, (starts.tolist(), stops.tolist())
        refusals = ValueError, msgspec.DecodeError  # The second is no ValueError in msgspec 0.19.
        is_plain = _native.count_openers(spans.values, starts, stops) <= MAX_DEPTH
        is_plain &= self._line_encoding == "utf-8"
        if is_plain.all():
            with contextlib.suppress(*refusals):
                if _are_braced_lines(spans.values, starts, stops):
                    found = decoder.decode_lines(view[starts[0] : stops[-1]])
                    if len(found) == len(starts):
                        return found, {}
                return list(map(decode, map(view.__getitem__, map(slice, *bounds)))), {}
        records: list[Any] = [None] * len(starts)
        problems = {}
        for row, (start, stop, plain) in enumerate(zip(*bounds, is_plain.tolist(), strict=True)):
            if plain:
                try:
                    records[row] = decode(view[start:stop])
                    continue
                except refusals:
                    pass
            try:
                records[row] = self._record(bytes(view[start:stop]))
            except ValueError as problem:
                problems[row] = str(problem)
        return records, problems

    def _record(self, line: bytes) -> Any:
        import msgspec

        encoding = self._line_encoding or "utf-8"
        try:
            # Files that were joined with `cat` have a byte-order mark where each began.
            text = line.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            bad = line[error.start : error.end]
            raise ValueError(
                f"{bad!r}, its byte {error.start + 1}, is not valid {encoding}; pass the right "
                "encoding="
            ) from None
        if _depth(line) > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            return msgspec.json.decode(text)
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise ValueError(_explained(text, error)) from None

    def _missing_column(self, record: Any) -> str:
        if not isinstance(record, dict):
            return f"{checks.brief(record)} is no object, so it has no columns; leave columns= out"
        missing = next(name for name in self._columns or () if name not in record)
        return (
            f"it has no key {missing!r}, only {checks.brief(list(record))}; correct columns=, or "
            "leave it out if records differ"
        )

    def decode(self, data: bytes, edges: Indices, locate: Locate) -> Block:
        def by_offset(row: int) -> tuple[str, None, int]:
            path, _, offset = locate(row)  # A record's number is not its line's.
            return path, None, offset

        spans = ByteStrings.within(data, edges[:-1], edges[1:])
        if any(map(self._was_array, _paths_of_odd_records(spans, locate))):
            spans = self._without_separators(spans, locate)
        block = self.lines(spans, by_offset)
        if block.rows != len(spans):
            raise DataError(f"{locate(0)[0]} has changed since it was indexed")
        return block

    def _without_separators(self, spans: ByteStrings, locate: Locate) -> ByteStrings:
        records = [
            without_separator(record) if self._was_array(locate(row)[0]) else record
            for row, record in enumerate(spans)
        ]
        edges = offsets_of(np.fromiter(map(len, records), np.int64, len(records)))
        return ByteStrings.within(b"".join(records), edges[:-1], edges[1:])

    def find_records(self, path: str) -> tuple[Indices, str | None]:
        """A record reaches to the next, over any blank lines."""
        finder = _RecordStarts(self._encoding, self.open_bytewise)
        cursor: Any = finder.stream(Context.start(Options(), {}), path)
        with contextlib.closing(cursor):
            failure = cursor.next(1)
        damage = str(failure.errors[0]) if failure else None
        return np.concatenate([*finder.starts, [cursor.offset]]), damage

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        if flags.keys() - PLAIN_FLAGS - {"columns"}:
            return False
        return has_suffix(name, _SUFFIXES) or (
            has_suffix(name, "json") and bool(re.match(rb'\{"|(\xef\xbb\xbf)?\s*\[\s*\{', head))
        )

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        if flags.get("format") == cls.name and flags.keys() - PLAIN_FLAGS - {"columns"}:
            raise ValueError("the format jsonl takes only --column, --compression and --encoding")

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        encoding = encoding_name(flags.get("encoding", "utf-8"))
        return cls(flags.get("compression"), encoding, flags.get("columns"), lambda: iter([path]))

    def describe(self, path: str) -> Description:
        found = super().describe(path)
        return found._replace(facts=found.facts | {"format": "JSON Lines"})


class _RecordStarts(TextLines):
    """Notes where the lines that are not blank begin. Its only row is an error that ends a file."""

    def __init__(self, encoding: str | None, opener: Callable[[str], Stream]) -> None:
        super().__init__(None, encoding)
        self._opener = opener
        self.starts: list[Indices] = []

    def open_bytewise(self, path: str) -> Stream:
        return self._opener(path)

    def has_only_carriage_returns(self, text: bytes) -> bool:
        return False

    def lines(self, spans: ByteStrings, locate: Locate) -> Block:
        if len(spans):
            self.starts.append(locate(0)[2] - spans.starts[0] + spans.starts[_filled_lines(spans)])
        return Block.of([])


def _paths_of_odd_records(spans: ByteStrings, locate: Locate) -> Iterator[str]:
    """Of those that may lie in an array. Nearly all others end with a brace and a line end."""
    last = spans.values[spans.stops - 1]
    before = spans.values[np.maximum(spans.stops - 2, 0)]
    is_line = (last == ord("\n")) & (before == ord("}"))
    return (locate(row)[0] for row in np.flatnonzero(~is_line).tolist())


def _filled_lines(spans: ByteStrings) -> Indices:
    lines = np.flatnonzero(spans.lengths)
    indented = lines[_IS_SPACE[spans.values[spans.starts[lines]]]].tolist()
    blank = [
        n
        for n in indented
        if not spans.values[spans.starts[n] : spans.stops[n]].tobytes().strip(_SPACE)
    ]
    return np.setdiff1d(lines, blank, assume_unique=True) if blank else lines


def _are_braced_lines(values: Any, starts: Indices, stops: Indices) -> bool:
    """If so, no value can span two lines, since JSON has no `}` before a `{`. As many values as
    lines are then one on each.
    """
    return bool(
        len(starts)
        and (values[starts] == ord("{")).all()
        and (values[stops - 1] == ord("}")).all()
        and (starts[1:] > stops[:-1]).all()
    )


def _depth(line: bytes) -> int:
    """Found before parsing, because parsers recurse."""
    outside_strings = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    brackets = np.frombuffer(b"".join(outside_strings).translate(None, _NOT_BRACKETS), np.uint8)
    steps = np.where(brackets | 0x20 == ord("{"), np.int8(1), np.int8(-1))
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


def _explained(text: str, error: json.JSONDecodeError) -> str:
    remedy = "correct it, or pass over it with ignore_errors"
    if "\0" in text[:2]:
        remedy = "if the file is in UTF-16, pass encoding='utf-16-le' or 'utf-16-be'"
    elif "\r" in text[: error.pos] and error.msg == "Extra data":
        remedy = "save the file with \\n or \\r\\n line ends, not with \\r alone"
    elif text.strip() in ("[", "{") or text.rstrip().endswith(","):
        remedy = "a file must hold one whole value on each line, or one array of records"
    found = checks.brief(text.rstrip("\r\n"))
    return (
        f"{found} is not JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1}); {remedy}"
    )
