"""Reading records by position, through a list of their offsets: eight bytes for each."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from headrace.data.block import Block, merge
from headrace.data.elements import Indices
from headrace.data.errors import DataError, warn
from headrace.data.spans import offsets_of
from headrace.engine.context import Context
from headrace.engine.cursor import Indexed
from headrace.engine.plan import Node
from headrace.formats.file_names import FileNames
from headrace.formats.reading import ReadFiles
from headrace.storage import paths
from headrace.storage.streams import Stream

_MOST_OPEN_FILES = 64


class FileIndex(NamedTuple):
    edges: Indices | range  # Record i lies between edges i and i + 1.
    damage: str | None = None  # Why the rest of the file is missing. It counts as one more record.


class RecordFiles(ReadFiles):
    """A reader whose files, if they are not compressed, can also be read by position."""

    @abstractmethod
    def open_stream(self, path: str) -> Stream: ...

    @abstractmethod
    def index_file(self, path: str) -> FileIndex: ...

    @abstractmethod
    def decode(
        self, data: bytes, edges: Indices, where: Callable[[int], tuple[str, int, int]]
    ) -> Block:
        """The rows of records joined in `data`. `where` gives a row's path, number and offset."""

    def with_random_access(self) -> Node:
        names = self.source
        while not isinstance(names, FileNames):
            if names.operator != "shuffle":  # The order of the files does not matter here.
                return self
            names = names.source
        for path in names.paths:
            with self.open_stream(path) as stream:
                if stream.compression:
                    raise ValueError(
                        f"global_shuffle must seek, but {path} is compressed; unpack it, or use "
                        "shuffle"
                    )
            if paths.is_remote(path) and not paths.serves_ranges(path):
                raise ValueError(
                    f"global_shuffle must seek, but the server of {path} does not serve parts of "
                    "files; download it, or use shuffle"
                )
        return _IndexedRecords(self, names)


class _IndexedRecords(Node):
    def __init__(self, reader: RecordFiles, names: FileNames) -> None:
        super().__init__()
        self.reader, self.paths, self._names = reader, names.paths, names
        self.operator, self.name, self.options = reader.operator, reader.name, reader.options
        self.files = list(map(reader.index_file, self.paths))
        # The error is a row too, but `take`, `shard` or `split` may never reach that row.
        if damage := [file.damage for file in self.files if file.damage]:
            warn(f"global_shuffle leaves out the ends of {len(damage)} of its files: {damage[0]}")
        counts = [len(file.edges) - 1 + bool(file.damage) for file in self.files]
        self.firsts = offsets_of(np.array(counts))
        self.may_fail = True
        self._set_cardinality(int(self.firsts[-1]))

    def arguments(self) -> str:
        return f"by position: {self._names.arguments()}, {self.reader.arguments()}"

    def spec(self) -> Any:
        return self.reader.spec()

    def index(self, context: Context) -> Indexed:
        return _Records(self)


class _Records(Indexed):
    def __init__(self, node: _IndexedRecords) -> None:
        self._node, self.length = node, node.length
        self._open: dict[int, BinaryIO] = {}

    def _file(self, number: int) -> BinaryIO:
        if len(self._open) == _MOST_OPEN_FILES:
            self._open.popitem()[1].close()
        self._open[number] = paths.open_for_seeking(self._node.paths[number])
        return self._open[number]

    def gather(self, positions: Indices) -> Block:
        node = self._node
        numbers = np.searchsorted(node.firsts, positions, side="right") - 1
        places = list(
            zip(numbers.tolist(), (positions - node.firsts[numbers]).tolist(), strict=True)
        )
        pieces, read = [], []
        errors: list[Exception] = []
        failed = np.zeros(len(places), np.int64)
        for row, (number, record) in enumerate(places):
            try:
                pieces.append(self._read(number, record))
                read.append((number, record))
            except (DataError, OSError) as error:
                errors.append(error)
                failed[row] = 1

        def where(row: int) -> tuple[str, int, int]:
            number, record = read[row]
            return node.paths[number], record, int(node.files[number].edges[record])

        blocks = [Block.of([None] * len(errors), dict(enumerate(errors)))] if errors else []
        if pieces:
            edges = offsets_of(np.fromiter(map(len, pieces), np.int64, len(pieces)))
            blocks.insert(0, node.reader.decode(b"".join(pieces), edges, where))
        return merge(blocks, failed)

    def _read(self, number: int, record: int) -> bytes:
        edges, damage = self._node.files[number]
        if damage and record == len(edges) - 1:
            raise DataError(damage)
        start = int(edges[record])
        size = int(edges[record + 1]) - start
        path = self._node.paths[number]
        try:
            file = self._open.get(number) or self._file(number)
            file.seek(start)
            data = file.read(size)
        except Exception as error:
            if not paths.is_remote(path):
                raise
            raise paths.transfer_failure(path, error) from error
        if len(data) < size:
            raise DataError(f"{path}, offset {start}: the file has shrunk since it was indexed")
        return data

    def close(self) -> None:
        while self._open:
            with contextlib.suppress(OSError):
                self._open.popitem()[1].close()
