"""from_arrow: tables are read by position, and streams in turn."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace._core.data import _native
from headrace._core.data.block import Block, concat
from headrace._core.data.checks import brief
from headrace._core.data.elements import Array, Indices
from headrace._core.data.errors import DataError, ending, located
from headrace._core.data.spec import describe
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, Piecewise
from headrace._core.run.pieces import cut_by_size
from headrace._core.sources.arrow_columns import as_indices
from headrace._core.sources.arrow_schema import ColumnChoice, Converter
from headrace._core.sources.arrow_types import float_for_nulls, lacks_nan, without_views

# Picking rows costs a call for each chunk, so a table up to this size is copied into one chunk.
MOST_BYTES_TO_MERGE = 256 << 20


def arrow_source(source: Any, columns: Any, column_defaults: Any, as_python: Any = False) -> Node:
    import pyarrow as pa

    choice = ColumnChoice.checked(columns, column_defaults, as_python)
    if _is_instance(source, "datasets", "Dataset"):
        # select, shuffle and filter leave the table as it is, and keep the chosen rows apart.
        order = None if source._indices is None else source._indices.column(0).cast("int64")
        return _table(source.data.table, choice, order)
    if _is_instance(source, "pandas", "DataFrame"):
        return _table(_from_pandas(source, choice), choice)
    if isinstance(source, pa.Table):
        return _table(source, choice)
    if not hasattr(source, "__arrow_c_stream__") and callable(source):
        return _stream(_reader(source(), "what source returns"), choice, source)
    reader = _reader(source, "source")
    if hasattr(source, "__len__"):
        return _table(reader.read_all(), choice)
    return _stream(reader, choice, None)


def _is_instance(value: Any, library: str, name: str) -> bool:
    """Without importing the library."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _reader(source: Any, name: str) -> Any:
    import pyarrow as pa

    if isinstance(source, pa.RecordBatchReader):
        return source
    remedy = "pass an Arrow, pandas, Polars, Hugging Face or DuckDB table"
    if not hasattr(source, "__arrow_c_stream__"):
        raise TypeError(
            f"{name} must have __arrow_c_stream__, but is a {type(source).__name__}; {remedy} "
            "(collect a lazy frame, and pick one split of a DatasetDict)"
        )
    try:
        return pa.RecordBatchReader.from_stream(source)
    except pa.ArrowInvalid as error:
        raise TypeError(f"{name} is not a table of columns ({error}); {remedy}") from None


def _from_pandas(frame: Any, choice: ColumnChoice) -> Any:
    """Only the chosen columns are converted, so that the others may hold anything."""
    import pyarrow as pa

    labels = [str(label) for label in frame.columns]
    places = {label: place for place, label in enumerate(labels)}
    arrays = {}
    for name in choice.among(labels, "source"):
        try:
            arrays[name] = pa.array(frame.iloc[:, places[name]], from_pandas=True)
        except (pa.ArrowException, OverflowError) as error:
            raise TypeError(
                f"column {name!r} has no Arrow type ({brief(str(error))}); give it one type with "
                "astype, or leave it out with columns="
            ) from None
    return pa.table(arrays)


def _table(table: Any, choice: ColumnChoice, order: Any = None) -> Node:
    """`order` is an Arrow column of the rows to deliver, if they are not all in turn."""
    names = [] if choice.as_python else choice.among(table.column_names, "source")
    floats = {name: _float_for(table[name]) for name in names if table[name].null_count}
    converter = choice.converter(table.schema, "source", floats)
    if order is not None:
        chunks = [np.from_dlpack(chunk) for chunk in order.chunks if len(chunk)]
        order = np.concatenate([np.empty(0, np.int64), *chunks])
    return ArrowTable(choice, converter, table.select(converter.names), order)


def _float_for(column: Any) -> Any:
    import pyarrow.compute as pc

    if not lacks_nan(column.type):
        return None
    ends = pc.min_max(column).as_py().values()
    return float_for_nulls(column.type, max(abs(end or 0) for end in ends))


def _stream(reader: Any, choice: ColumnChoice, reopen: Callable[[], Any] | None) -> Node:
    return ArrowStream(choice, choice.converter(reader.schema, "source"), _Supply(reader, reopen))


@frozen
class _ArrowNode(Node):
    choice: ColumnChoice
    converter: Converter

    operator = "from_arrow"

    def spec(self) -> Any:
        return self.converter.spec()

    def arguments(self) -> str:
        rows = "a stream" if self.length is None else self.length
        return ", ".join(
            filter(None, [f"{rows} of {describe(self.converter.stored_spec())}", str(self.choice)])
        )


class _Layout:
    chunks: "_Chunks | None" = None


@frozen
class ArrowTable(_ArrowNode):
    table: Any
    order: Indices | None

    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        rows = self.table.num_rows if self.order is None else len(self.order)
        return Facts(
            rows,
            may_fail=self.converter.may_fail(self.table),
            spec_is_known=not self.choice.as_python,
        )

    def index(self, context: Context) -> Indexed:
        return _TableRows(context, self)

    @property
    def chunks(self) -> "_Chunks":
        layout = self.kept(_Layout)
        layout.chunks = layout.chunks or _Chunks(self.table)
        return layout.chunks

    def locate(self, positions: Indices) -> Indices:
        return positions if self.order is None else self.order[positions]

    def rows(self, positions: Indices, most_bytes: int) -> Block:
        """A table of up to `most_bytes` may be copied into one chunk."""
        rows, chunks = self.locate(positions), self.chunks
        is_run = bool((np.diff(rows) == 1).all())
        if is_run and len(chunks.batches) > 1:
            return self._converted(chunks.span(int(rows[0]), len(rows)), positions, {})
        if not chunks.is_merged and not is_run and chunks.nbytes <= most_bytes:
            chunks = self.kept(_Layout).chunks = _Chunks(_merged(self.table), is_merged=True)
        if len(chunks.batches) == 1:
            views, others = chunks.split(self.converter)
            ready = dict(zip(views, _native.take(list(views.values()), rows), strict=True))
            if not others.num_columns:
                return self._block(others, positions, ready)
            pieces = [others.slice(int(rows[0]), len(rows))] if is_run else _picked(others, rows)
            return self._converted(pieces, positions, ready)
        by_row = np.argsort(rows, kind="stable")
        block = self._converted(chunks.pick(rows[by_row]), positions[by_row], {})
        return block.move(np.argsort(by_row))

    def _converted(self, pieces: list[Any], positions: Indices, ready: dict[int, Array]) -> Block:
        import pyarrow as pa

        if len(pieces) > 1:
            pieces = _combined(pa.Table.from_batches(pieces)).to_batches()
        if len(pieces) == 1:
            return self._block(pieces[0], positions, ready)
        blocks, start = [], 0
        for piece in pieces:
            ours = slice(start, start := start + piece.num_rows)
            blocks.append(self._block(piece, positions[ours], {n: ready[n][ours] for n in ready}))
        return concat(blocks)

    def _block(self, batch: Any, positions: Indices, ready: dict[int, Array]) -> Block:
        return self.converter.block(batch, lambda row: f"source, row {positions[row]}", ready)


class _TableRows(Piecewise):
    def __init__(self, context: Context, node: ArrowTable) -> None:
        self._node, self._max_bytes, self.length = node, context.block_bytes, node.cardinality
        self._most_merged = min(MOST_BYTES_TO_MERGE, context.budget.limit // 8)

    def pieces(self, positions: Indices) -> Iterator[Block]:
        node, chunks, runs = self._node, self._node.chunks, [positions]
        if len(positions) * chunks.largest_row > self._max_bytes:
            runs = cut_by_size(positions, chunks.row_bytes(node.locate(positions)), self._max_bytes)
        return (node.rows(run, self._most_merged) for run in runs)


def _bytes_of(batch: Any) -> int:
    import pyarrow as pa

    try:
        return int(batch.nbytes)
    except pa.ArrowTypeError:  # Older releases cannot measure a slice of a view type.
        return int(batch.get_total_buffer_size())


class _Chunks:
    """A table as record batches. Arrow's own `take` would join them all on every call."""

    def __init__(self, table: Any, is_merged: bool = False) -> None:
        self.batches = [batch for batch in table.to_batches() if batch.num_rows]
        self.is_merged, self.nbytes = is_merged, table.get_total_buffer_size()
        self._starts = np.cumsum([0, *(batch.num_rows for batch in self.batches)])
        self._split: tuple[dict[int, Array], Any] | None = None
        # Each chunk's mean. Exact sizes would take a pass over a table that may be on disk.
        self._row_bytes = np.array([_bytes_of(b) // b.num_rows for b in self.batches], np.int64)
        self.largest_row = int(self._row_bytes.max(initial=0))

    def row_bytes(self, rows: Indices) -> Indices:
        return self._row_bytes[self._starts.searchsorted(rows, "right") - 1]

    def split(self, converter: Converter) -> tuple[dict[int, Array], Any]:
        """The only batch, as the leaves that one native call can gather and a batch of the rest."""
        if self._split is None:
            (batch,), views = self.batches, {}
            for number, leaf in enumerate(converter.leaves):
                if (view := leaf.view(batch.column(leaf.path[0]))) is not None:
                    views[number] = view
            viewed = {converter.leaves[number].path[0] for number in views}
            self._split = views, batch.select([n for n in converter.names if n not in viewed])
        return self._split

    def span(self, start: int, count: int) -> list[Any]:
        number = int(self._starts.searchsorted(start, "right")) - 1
        pieces, start = [], start - int(self._starts[number])
        while count:
            pieces.append(self.batches[number].slice(start, count))
            number, start, count = number + 1, 0, count - pieces[-1].num_rows
        return pieces

    def pick(self, sorted_rows: Indices) -> list[Any]:
        owners = self._starts.searchsorted(sorted_rows, "right") - 1
        rows = sorted_rows - self._starts[owners]
        numbers, firsts = np.unique(owners, return_index=True)
        bounds = [*firsts.tolist(), len(rows)]
        return [
            piece
            for number, start, stop in zip(numbers.tolist(), bounds, bounds[1:], strict=False)
            for piece in _picked(self.batches[number], rows[start:stop])
        ]


def _picked(batch: Any, rows: Indices) -> list[Any]:
    import pyarrow as pa

    if len(rows) > 4:
        try:
            return [batch.take(as_indices(rows))]
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Views, or over 2 GiB of text.
            pass
    return [batch.slice(row, 1) for row in rows.tolist()]


def _combined(table: Any) -> Any:
    import pyarrow as pa

    try:
        return table.combine_chunks()
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Dictionaries that cannot be united.
        return table


def _merged(table: Any) -> Any:
    import pyarrow as pa

    columns = [column.cast(without_views(column.type)) for column in table.columns]
    return _combined(pa.Table.from_arrays(columns, table.column_names))


@frozen
class ArrowStream(_ArrowNode):
    supply: "_Supply"

    may_be_used_up = True

    def declare(self, facts: Facts) -> Facts:
        return facts.fallible()._replace(spec_is_known=not self.choice.as_python)

    def stream(self, context: Context) -> Cursor:
        return _StreamCursor(context, self)


class _Supply:
    """The user's stream, or the function that opens one.

    A stream's first batch is kept, so that a look at the first rows does not use the stream up.
    """

    def __init__(self, reader: Any, reopen: Callable[[], Any] | None) -> None:
        self._reopen, self._schema = reopen, reader.schema
        self._unread = [] if reopen else [reader]
        self._head = None if reopen else next((b for b in reader if b.num_rows), None)
        self._has_had_rows = False
        self._previous: Any = None

    def batches(self, peeking: bool) -> Iterator[Any]:
        if self._reopen:
            yield from self._reopened(self._reopen)
        elif self._head is not None:
            if not (self._unread or peeking):
                raise _Spent
            yield self._head
            if not peeking:
                try:
                    reader = self._unread.pop()
                except IndexError:
                    raise _Spent from None
                yield from reader

    def _reopened(self, reopen: Callable[[], Any]) -> Iterator[Any]:
        source = reopen()
        reader = _reader(source, "what source returns")
        if source is self._previous and not hasattr(source, "__len__"):
            raise _Spent
        self._previous = source
        if reader.schema != self._schema:
            raise DataError("source returned other columns than on its first call")
        rows = 0
        for batch in reader:
            rows += batch.num_rows
            self._has_had_rows |= rows > 0
            yield batch
        if self._has_had_rows and not rows:
            raise _Spent

    def __getstate__(self) -> dict[str, Any]:
        if not self._reopen:
            raise TypeError("an Arrow stream cannot be pickled; pass a function that opens it")
        return self.__dict__ | {"_previous": None}


class _Spent(Exception):
    """An earlier pass has read the stream."""


class _StreamCursor(Cursor):
    def __init__(self, context: Context, node: ArrowStream) -> None:
        super().__init__(context)
        self._node, self._sizer = node, context.sizer()
        self._batches = node.supply.batches(context.peeking)
        self._rest: Any = None

    def _produce(self, wanted: int) -> Block | None:
        try:
            while self._rest is None or not self._rest.num_rows:
                if (batch := next(self._batches, None)) is None:
                    return None
                self._rest = batch
        except _Spent:  # Raised, not delivered, so that ignore_errors cannot hide it.
            raise ValueError(
                "source is a stream, and an earlier pass has already read it; pass a table, or a "
                "function that opens a new stream on each call, or add cache() to read it once"
            ) from None
        except Exception as error:
            return Block.of_error(ending(located(error, self._node.title, self.position)))
        piece = self._rest.slice(0, self._sizer.rows)
        self._rest = self._rest.slice(piece.num_rows)
        block = self._node.converter.block(piece, lambda row: f"source, row {self.position + row}")
        self._sizer.observe(block)
        return block

    def close(self) -> None:
        self._batches, self._rest = iter(()), None
