"""A folder as a plan: the numbers of its files, which a shuffle moves, and then their contents."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.block import Block, add_error
from headrace._core.data.columns import Objects
from headrace._core.data.elements import Indices, convert_other
from headrace._core.data.errors import NOT_ROWS, DataError, add_note
from headrace._core.data.spec import TensorSpec
from headrace._core.formats.origins import whole_files
from headrace._core.ops.mapping.map import Map
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Computed, Indexed
from headrace._core.run.threads import Stop
from headrace._core.storage.pointers import refuse_pointer
from headrace._core.workers.row_function import Partial, RowFunction
from headrace.folders.labels import Labels
from headrace.io.files import read_file

_FILES_AT_ONCE, _SMALL_FILE_BYTES = 64, 1 << 17


@frozen
class FileNumbers(Node):
    public_name: str
    numbers: Indices
    digest: str  # Of the files' paths within the folder, which may move.
    paths: Sequence[str]

    position_cost = Cost.FREE

    @property
    def operator(self) -> str:
        return self.public_name

    def declare(self, facts: Facts) -> Facts:
        return Facts(len(self.numbers))

    def arguments(self) -> str:
        return f"{len(self.numbers)} files #{self.digest}"

    def spec(self) -> Any:
        return TensorSpec((), np.int64)

    def index(self, context: Context) -> Indexed:
        def numbers(positions: Indices) -> Block:
            block = Block.of_column(self.numbers[positions])
            block.origins = whole_files(context, [self.paths[n] for n in block.columns[0].tolist()])
            return block

        return Computed(self.length, numbers)


@frozen
class Load(Map):
    """`function` decodes the bytes of one file."""

    paths: list[str] = field(kw_only=True)
    labels: Labels | None = field(kw_only=True)
    decoded: TensorSpec = field(kw_only=True)
    choices: str = field(kw_only=True)

    operator = "load"

    def declare(self, facts: Facts) -> Facts:
        return facts.calling_user_code(keeps_spec=True)

    def arguments(self) -> str:
        return f"{self.choices}, label_mode={self.labels and self.labels.mode}"

    def spec(self) -> Any:
        return (self.decoded, self.labels.spec()) if self.labels else self.decoded

    def row_function(self, context: Context) -> RowFunction:
        max_bytes = self._of_one_call(context).block_bytes
        return _Loading(
            self.function, self.title, None, max_bytes, paths=self.paths, labels=self.labels
        )


@dataclass(frozen=True, kw_only=True)
class _Loading(RowFunction):
    paths: list[str]
    labels: Labels | None

    def until_full(
        self, block: Block, positions: Sequence[int] | Indices, stop: Stop
    ) -> Block | Partial:
        numbers, room = block.columns[0], self.max_bytes
        contents: list[Any] = []
        errors: dict[int, Exception] = {}
        for path, data in _with_contents([self.paths[number] for number in numbers.tolist()]):
            stop.check()
            try:
                room -= _native.keep(_decoded(path, data, self.function), contents)
            except NOT_ROWS:
                raise
            except Exception as error:
                add_error(errors, len(contents), error)
                contents.append(None)
            if room <= 0:
                break
        results, done = Block.of(contents, errors), len(contents)
        if self.labels:
            columns = [Objects(contents), self.labels.of(numbers[:done])]
            results = Block(nest.flatten((0, 0))[1], columns, done, errors)
        return results if done == block.rows else Partial(results, block.slice(done, block.rows))


def _with_contents(paths: list[str]) -> Iterator[tuple[str, bytes | None]]:
    """Small files are read many at a time. None stands for any other, or for a failure."""
    for start in range(0, len(paths), _FILES_AT_ONCE):
        some = paths[start : start + _FILES_AT_ONCE]
        yield from zip(some, _native.read_small_files(some, _SMALL_FILE_BYTES), strict=True)


def _decoded(path: str, data: bytes | None, decode: Callable[[bytes], Any]) -> Any:
    if data is None:
        data = read_file(path)
    refuse_pointer(path, data)
    try:
        return _native.own_result(decode(data), convert_other)
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None
    except Exception as error:
        add_note(error, f"raised while decoding {path}")
        raise
