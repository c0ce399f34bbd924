"""What every file format provides. `registry.py` lists the formats."""

import bisect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from headrace._core.data.elements import Indices
from headrace._core.data.spans import offsets_of
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed
from headrace._core.storage import paths
from headrace._core.storage.files import File, Version

T = TypeVar("T")
# Gives the paths with which a reader's input begins, for formats that take columns from a file.
FirstPaths: TypeAlias = Callable[[], Iterator[str]]
# The command-line options that were given, by their names in `cli.options.Reading`.
Flags: TypeAlias = Mapping[str, Any]
PLAIN_FLAGS = {"format", "compression", "encoding"}  # Those that imply no columns.


class CannotSeek(ValueError):
    """A file can only be read from its start. The message gives the reason, then the remedy."""


@dataclass(frozen=True, eq=False)
class FileIndex:
    """Where the rows of one file are. Plain data, which `Format.open_rows` reads through."""

    path: str
    rows: int  # With `damage`, the last of them is that error.
    edges: Indices | range  # The offsets between records, or the rows between row groups.
    damage: str | None = None  # Why the rest of the file is missing.
    version: Version | None = field(default=None, kw_only=True)  # That was indexed.


class Indexes(list[FileIndex]):
    """Those of a reader's files. Every partition opens them in every pass, and there may be
    thousands, so tables that follow from them are made once.
    """

    def table(self, make: Callable[[Self], T]) -> T:
        tables = vars(self).setdefault("_tables", {})
        found: T = tables[make] if make in tables else tables.setdefault(make, make(self))
        return found

    @property
    def firsts(self) -> Indices:
        """The first row of each file among all, and then the number of rows."""
        return self.table(_first_rows)


def _first_rows(files: Indexes) -> Indices:
    return offsets_of(np.array([file.rows for file in files], np.int64))


class Part(NamedTuple):
    """A stretch of a file that can be streamed alone."""

    start: int = 0  # In the format's own unit: bytes, or row groups.
    stop: int | None = None  # None is the end of the file.
    first_row: int | None = 0  # For messages. None if finding out would mean reading the file.
    size: int | None = None  # Stored bytes, to weigh parts by. None if a server withholds them.
    is_rough: bool = False  # Its ends may lie inside rows; see `Format.aligned`.


WHOLE = Part()


class Description(NamedTuple):
    """What `peek` and `verify` show of a file."""

    facts: dict[str, str]  # How it is written, for people.
    rows: int | None = None  # If the file states it.
    plain_bytes: int | None = None  # What a `FileCursor`'s offset runs up to, if that is known.
    may_hold_examples: bool = False


class Format(ABC):
    """A reader's settings, and what can be done with one file under them."""

    operator: ClassVar[str]  # The reader's name in fingerprints and `explain`.
    name: ClassVar[str]  # The value of `--format`.
    row_name: ClassVar[str] = "record"  # For messages. Each takes one place in a file's stream.
    indexable: ClassVar[bool] = False  # Whether it has `index` and `open_rows`.
    cuts_without_scan: ClassVar[bool] = True  # `divide` reads little of a file, if anything.
    spec_is_known: bool = True  # `spec` runs no user function.

    def arguments(self) -> str:
        """The settings that decide the rows. Fingerprints contain this text: never change it."""
        return ""

    @abstractmethod
    def spec(self) -> Any: ...

    @abstractmethod
    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        """The rows of a file, or of a part from `divide`. The file is opened on first use."""

    def index(self, path: str) -> FileIndex:
        """Find the rows of a file, or raise `CannotSeek`."""
        raise CannotSeek(f"{self.operator} cannot find a row of {path} by position; cache() it")

    def quick_index(self, path: str) -> FileIndex | None:
        """`index`, if a stored index saves scanning the file."""
        return None

    def store_index(self, path: str) -> FileIndex:
        """`index`, which is also stored for later readers if they would have to scan the file."""
        return self.index(path)

    def open_rows(self, context: Context, files: Indexes) -> Indexed:
        """Rows by position, counted through `files` in turn.

        It takes all the files at once so that they share one limit on open files and on memory,
        and so that a batch drawn from many files is decoded in one step.
        """
        raise NotImplementedError(f"{self.operator} is not indexable")

    def divide(self, path: str, count: int) -> list[Part]:
        """Between one and `count` parts of even size, in order, with each row in exactly one.

        They depend on the file and `count` alone. A file that must be read from its start, such as
        a compressed one, is one part.
        """
        return [Part(size=paths.file_size(path))]

    def divide_roughly(self, path: str, count: int) -> list[Part]:
        """`divide`, but where each cut takes a read, that is left to whoever streams the part."""
        return self.divide(path, count)

    def aligned(self, file: File, part: Part) -> Part:
        """A rough part, with its ends moved on to where rows begin."""
        return part

    @classmethod
    @abstractmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        """Whether to read a file with this lower-case name and these first bytes, unpacked."""

    @classmethod  # noqa: B027
    def check_flags(cls, flags: Flags) -> None:
        """Refuse bad flags before any file is blamed for them. Called on every format."""

    @classmethod
    @abstractmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        """The settings with which the command line reads `path`."""

    @abstractmethod
    def describe(self, path: str) -> Description: ...


def has_suffix(name: str, pattern: str) -> bool:
    """A shard's number and a compression's suffix may follow the format's own."""
    packed = "gz|gzip|zlib|zst|bz2|xz|lzma|lz4"
    return bool(re.search(rf"\.({pattern})([-_.]\d+(-of-\d+)?)?(\.({packed}))?$", name))


def check_serves_ranges(path: str) -> None:
    if paths.is_remote(path) and not paths.serves_ranges(path):
        raise CannotSeek(f"the server of {path} does not serve parts of files; download it")


def even_cuts(edges: Indices | range, count: int) -> list[int]:
    """Where to cut the items between `edges` into at most `count` runs of even size.

    The result holds the first item of each run, and begins with 0.
    """
    first, last, items = int(edges[0]), int(edges[-1]), len(edges) - 1
    cuts = {0}
    for number in range(1, count):
        target = first + (last - first) * number // count
        after = bisect.bisect_left(edges, target)
        cuts.add(after - bool(after and target - edges[after - 1] < edges[after] - target))
    return sorted(cuts - {items}) or [0]
