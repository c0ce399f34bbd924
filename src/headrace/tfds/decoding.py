"""From records to rows. A block is parsed in one step, and then its images row by row."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace._core.data import _native, nest
from headrace._core.data.block import Block, add_error
from headrace._core.data.checks import AUTOTUNE
from headrace._core.data.columns import Objects
from headrace._core.data.elements import Array, Indices, object_array
from headrace._core.data.errors import DataError, located
from headrace._core.data.spec import cast
from headrace._core.ops.mapping.cursors import ParallelCursor
from headrace._core.ops.mapping.map import Map
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import open_cursor
from headrace._core.run.threads import Stop
from headrace._core.state.fingerprint import digest
from headrace._core.workers.row_function import Partial, RowFunction
from headrace.io import parsing
from headrace.io.features import Values, VarLenFeature
from headrace.tfds.features import Text
from headrace.tfds.fields import Field

_LEAST_ROWS = 64
ID = Field("<id>", Text((), str), ())  # It comes from the reader, not from the record.


def decoded(records: Node, fields: Any, folder: str) -> Node:
    return Decode(records, _record_of, AUTOTUNE, fields=fields, folder=folder)


def _record_of(row: Any) -> Any:
    """A row may have an id too, and a Parquet file has the records as its only column."""
    row = row[0] if type(row) is tuple else row
    return row["data"] if type(row) is dict else row


@frozen
class Decode(Map):
    fields: Any = field(kw_only=True)  # In the nesting of a row.
    folder: str = field(kw_only=True)

    operator = "decode"

    def declare(self, facts: Facts) -> Facts:
        return facts.calling_user_code(keeps_spec=True)

    def arguments(self) -> str:
        return f"#{digest(ascii(nest.map_leaves(lambda leaf: leaf.key, self.fields)))}"

    def settings(self) -> str:
        return "num_parallel_calls=AUTOTUNE"

    def spec(self) -> Any:
        return nest.map_leaves(lambda leaf: leaf.spec, self.fields)

    def stream(self, context: Context) -> Cursor:
        if context.peeking:
            return super().stream(context)
        runner = self.runner(context, *self.prepare(context))
        return _DecodingCursor(context, open_cursor(self.source, context), runner, self.length)

    def row_function(self, context: Context) -> RowFunction:
        leaves, structure = nest.flatten(self.fields)
        wanted = {key: VarLenFeature(kind) for leaf in leaves for key, kind in leaf.stored.items()}
        return _Decoding(
            self.function,
            self.title,
            max_bytes=self._of_one_call(context).block_bytes,
            leaves=leaves,
            structure=structure,
            request=parsing.request_for("features", wanted),
            folder=self.folder,
        )


class _DecodingCursor(ParallelCursor):
    """Unlike a user's function, decoding may run for more rows than are asked for."""

    def _produce(self, wanted: int) -> Block | None:
        return super()._produce(max(wanted, _LEAST_ROWS))


@dataclass(frozen=True, kw_only=True)
class _Decoding(RowFunction):
    leaves: list[Field]
    structure: nest.Structure
    request: parsing.Request
    folder: str

    def until_full(
        self, block: Block, positions: Sequence[int] | Indices, stop: Stop
    ) -> Block | Partial:
        errors = dict(block.errors)

        def fail(row: int, problem: str) -> None:
            error = DataError(f"{self.folder}: {problem}")
            add_error(errors, row, located(error, self.operator, int(positions[row])))

        rows = block.elements()
        records = [b"" if n in errors else self.function(row) for n, row in enumerate(rows)]
        try:
            found = parsing.find_values(records, self.request)
        except DataError:
            for row, record in enumerate(records):
                if not self._fits(record):
                    fail(row, "a record is no Example with the dtypes in features.json")
                    records[row] = b""
            found = parsing.find_values(records, self.request)

        columns: list[Any] = [
            _ids(rows, errors, leaf) if leaf.key == ID.key else leaf.column(found)
            for leaf in self.leaves
        ]
        by_row: dict[int, list[Any]] = {n: [] for n, c in enumerate(columns) if c is None}
        stored = {n: [_rows(found[key]) for key in self.leaves[n].stored] for n in by_row}
        room, done = self.max_bytes, 0 if by_row else block.rows
        while done < block.rows and (room > 0 or not done):
            stop.check()
            for number, values in by_row.items():
                leaf, value = self.leaves[number], None
                parts = list(map(next, stored[number]))
                try:
                    if done not in errors:
                        value = leaf.decode(*parts)
                except ValueError as error:
                    fail(done, f"the feature {leaf.key!r} cannot be decoded: {error}")
                values.append(value)
                room -= _native.measure(value)
            done += 1

        columns = [Objects(by_row[n]) if n in by_row else c[:done] for n, c in enumerate(columns)]
        results = Block(self.structure, columns, done, {n: errors[n] for n in errors if n < done})
        return results if done == block.rows else Partial(results, block.slice(done, block.rows))

    def _fits(self, record: bytes) -> bool:
        return not _native.parse_examples([record], self.request.wanted)[1]


def _ids(rows: list[Any], errors: Container[int], leaf: Field) -> Array:
    ids = ["" if number in errors else row[1] for number, row in enumerate(rows)]
    return cast(object_array(ids), leaf.tensor.dtype)


def _rows(values: Values) -> Iterator[Array]:
    start = 0
    for length in values.lengths.tolist():
        yield values.flat[start : (start := start + max(length, 0))]
