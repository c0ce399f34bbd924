"""Calling a proved function on a block: its arguments, its branches and its results."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._core.data import nest
from headrace._core.data.block import Block, concat
from headrace._core.data.columns import AnyColumn, Objects
from headrace._core.data.elements import Array, Indices, object_array
from headrace._core.data.ragged import RaggedRows
from headrace._core.run.context import BLOCK_BYTES
from headrace._core.vectorise import bytecode
from headrace._core.vectorise.arithmetic import rows_of
from headrace._core.vectorise.purity import REBUILT, Proof
from headrace._core.vectorise.stand_ins import (
    LARGEST_ROW,
    SCALARS,
    TRACE,
    ReadsAgain,
    Split,
    StandIn,
    Trace,
    Unread,
    Unsupported,
    WritesArgument,
    first_of,
    is_numeric,
    is_python,
    measure,
    root,
    varies,
)
from headrace._core.workers.row_function import call_with

FEWEST_ROWS = 16  # One call on a block costs about as much as this many calls on rows.
_MOST_ROWS = 4096
_BEST_BYTES = 4 * BLOCK_BYTES  # Of a block's largest array. With less, Python's share grows.
_FIRST_ROWS = 128  # Until the size of a row's arrays is known.
_MOST_FAILURES = 4
# Rough microseconds. They decide only how few rows are not worth a call; no clock is read.
_CALL_COST, _OPERATION_COST = 25, 9
_ROW_COST, _ROW_OPERATION_COST, _ROW_ARRAY_COST = 0.4, 0.05, 0.6


class _Argument(StandIn):
    """Some rows of a column. They are picked only if the function reads them."""

    __slots__ = ("_column", "_copies", "_rows")

    def __init__(self, column: Array, rows: Indices | None, copies: bool) -> None:
        self._column, self._rows, self._copies = column, rows, copies
        first = column[0 if rows is None else rows[0]]
        self.first = first.copy() if column.ndim > 1 else first

    def __getattr__(self, name: str) -> Array:
        if name != "data":
            raise AttributeError(name)
        if self._rows is not None:
            data = self._column.take(self._rows, axis=0)
        elif self._copies:
            data = self._column.copy()
        else:
            data = self._column.view()
            data.flags.writeable = False
        self.data = data
        return data


@dataclass
class History:
    """What an operator's blocks have shown. It changes only the speed of later ones."""

    writes_arguments: bool = False
    may_overwrite: bool = True  # Until the function has read a value that seemed a temporary.
    widest: int = 0  # The bytes of a row's largest array; 0 until known.
    fewest_rows: float = 0  # For which the latest call would have beaten the row path.
    failures: int = 0  # In a row.
    pause: int = 0  # Rows that go to the row path before the next attempt.
    obstacle: str = ""  # What stopped the latest attempt that failed.
    rows_done: int = 0
    rows_left: int = 0


class Vectorised:
    """A row function that takes blocks. See `BlockFunction`."""

    def __init__(self, function: Callable[..., Any], history: History) -> None:
        self._function, self._history = function, history
        self._proof: Proof | None = None

    def _proved(self) -> Proof | None:
        proof = self._proof
        if proof is None or not proof.holds():
            try:
                proof = Proof(self._function)
            except (Unsupported, RecursionError) as refusal:
                proof, self._history.obstacle = None, str(refusal)
            self._proof = proof
        return proof

    def is_pure(self) -> bool:
        return self._proved() is not None

    @property
    def best_rows(self) -> int:
        if not self._history.widest:
            return _FIRST_ROWS
        # Small enough to stay in the processor's cache, unless that would leave very few rows.
        fitting = _BEST_BYTES // self._history.widest
        return min(max(fitting, min(2 * fitting, _FIRST_ROWS)), _MOST_ROWS)

    def rows_within(self, most_bytes: int) -> int:
        return min(self.best_rows, most_bytes // (self._history.widest or LARGEST_ROW))

    def conditions(self) -> object | None:
        proof = self._proved()
        if proof is None or not proof.has_small_contents:
            return None
        return proof, proof.contents(), _ignores_underflow()

    def __call__(self, block: Block, *, any_size: bool = False) -> Block | None:
        history = self._history
        if not any_size and (block.rows < FEWEST_ROWS or block.rows < history.fewest_rows):
            return None
        if history.pause > 0:
            history.pause -= block.rows
        elif results := self._attempt(block):
            history.failures = 0
            history.rows_done += block.rows
            return results
        else:
            # A wasted attempt costs up to the time of its rows, so attempts get rarer.
            history.pause = (4**history.failures - 1) * block.rows
            history.failures = min(history.failures + 1, _MOST_FAILURES)
        history.rows_left += block.rows
        return None

    def _attempt(self, block: Block) -> Block | None:
        if not (proof := self._proved()):
            return None
        try:
            return self._results(proof, block)
        except Exception as error:
            self._history.obstacle = _in_words(error)
            return None

    def describe(self, spec: Any) -> str:
        history, proof = self._history, self._proved()
        if not proof or (history.rows_left and not history.rows_done):
            return f"not vectorised: {history.obstacle}"
        if history.rows_left:
            share = history.rows_done / (history.rows_done + history.rows_left)
            return f"vectorised for {share:.0%} of rows; for the others, {history.obstacle}"
        if history.rows_done:
            return "vectorised"
        try:
            if block := _made_up(spec):
                Vectorised(self._function, History())._results(proof, block)
                return "vectorised"
        except Unsupported as refusal:
            return f"not vectorised: {_in_words(refusal)}"
        except Exception:  # The made-up values may be to blame.
            pass
        return "vectorised if its rows allow"

    def _results(self, proof: Proof, block: Block) -> Block:
        reasons = _unreadable(block)
        parts, start = [], 0
        with np.errstate(all="raise", under="ignore" if _ignores_underflow() else "raise"):
            while left := block.rows - start:
                rows = -(-left // max(round(left / self.best_rows), 1))
                piece = block if rows == block.rows else block.slice(start, start + rows)
                parts.append(self._of_piece(proof, piece, reasons))
                start += rows
        _check_alike(parts)
        return concat(parts)

    def _of_piece(self, proof: Proof, block: Block, reasons: list[str]) -> Block:
        waiting: list[Indices | None] = [None]
        done: list[tuple[Any, Block]] = []
        traces: list[Trace] = []
        calls_left = block.rows // FEWEST_ROWS + 2
        while waiting:
            if len(waiting) > calls_left:
                raise Unsupported("its rows take too many different branches")
            rows, calls_left = waiting.pop(), calls_left - 1
            count = block.rows if rows is None else len(rows)
            traces.append(Trace(count, self._history.may_overwrite))
            try:
                done.append((rows, self._call(proof, block, reasons, rows, traces[-1])))
            except WritesArgument:
                self._history.writes_arguments = True
                waiting.append(rows)
            except ReadsAgain:
                self._history.may_overwrite = False
                waiting.append(rows)
            except Split as split:
                groups = _groups(split.labels, calls_left)
                waiting += groups if rows is None else (rows[group] for group in groups)
        self._history.fewest_rows = min(_break_even(traces), self.best_rows // 2)
        if len(done) == 1:
            return done[0][1]
        _check_alike([part for _, part in done])
        places = [rows for rows, _ in done]
        by_leaf = zip(*(part.columns for _, part in done), strict=True)
        return Block(
            done[0][1].structure, [_merged(parts, places) for parts in by_leaf], block.rows
        )

    def _call(
        self, proof: Proof, block: Block, reasons: list[str], rows: Indices | None, trace: Trace
    ) -> Block:
        token = TRACE.set(trace)
        try:
            arguments = [
                _unread(column, rows, reason)
                if reason
                else _Argument(column, rows, self._history.writes_arguments)
                for column, reason in zip(block.columns, reasons, strict=True)
            ]
            result = call_with(proof.function, block.structure.unflatten(arguments))
            # As in the row path, a list is a tuple at the top, and an array further in.
            leaves, structure = nest.flatten(
                _plain(tuple(result) if isinstance(result, list) else result)
            )
            columns = list(_columns(leaves, trace))
        finally:
            TRACE.reset(token)
        if not columns:
            raise Unsupported("it returns no values")
        self._history.widest = max(self._history.widest, trace.widest)
        return Block(structure, columns, trace.rows)


def _merged(parts: Sequence[Any], places: list[Indices]) -> AnyColumn:
    """One column of the results of several branches."""
    if isinstance(parts[0], Objects):
        return Objects.join(parts).moved(np.concatenate(places).argsort())
    column = np.empty((sum(map(len, places)), *parts[0].shape[1:]), parts[0].dtype)
    for rows, values in zip(places, parts, strict=True):
        column[rows] = values
    return column


def _break_even(traces: list[Trace]) -> float:
    """The rows that the row path handles in the time of these calls."""
    last = traces[-1]
    row = _ROW_COST + _ROW_OPERATION_COST * last.operations
    row += _ROW_ARRAY_COST * last.array_operations
    return sum(_CALL_COST + _OPERATION_COST * trace.operations for trace in traces) / row


def _ignores_underflow() -> bool:
    return np.geterr()["under"] == "ignore"


def _unread(column: Any, rows: Indices | None, reason: str) -> Unread:
    if type(column) is not RaggedRows:
        return Unread(reason)
    chosen = slice(None) if rows is None else rows
    return Unread(reason, RaggedRows(column.values, column.starts[chosen], column.stops[chosen]))


def _why_unreadable(column: Any) -> str:
    is_array = type(column) is np.ndarray and column.size and column.flags.c_contiguous
    if is_array and column.dtype != object:
        return "" if is_numeric(column) else f"{column.dtype} values"
    if type(column) is not RaggedRows:
        kinds = set(map(type, column))
        if is_array and kinds in ({str}, {bytes}):
            return ""
        # `is None` asks an object nothing, and a tuple would be several arguments.
        if any(issubclass(kind, tuple | None) for kind in kinds):
            raise Unsupported("its rows are not arrays of one shape")
    return "rows that are not arrays of one shape"


def _unreadable(block: Block) -> list[str]:
    """For each column, why the function may not read it; or no reason."""
    if block.errors:
        raise Unsupported("its rows include errors")
    waiting = [block.structure]
    while waiting:
        if not (part := waiting.pop()).is_leaf():
            if part.type not in (tuple, dict):
                raise Unsupported("its rows nest in something other than tuples and dicts")
            waiting += part.children()
    return list(map(_why_unreadable, block.columns))


def _groups(labels: Array, most: int) -> list[Indices]:
    if labels.dtype == bool:
        return [labels.nonzero()[0], (~labels).nonzero()[0]]
    distinct, numbers = np.unique(labels, return_inverse=True)
    if len(distinct) > most:
        raise Unsupported("its rows take too many different branches")
    return [np.flatnonzero(numbers == number) for number in range(len(distinct))]


def _kind(column: Any) -> object:
    is_array = isinstance(column, np.ndarray)
    return (column.dtype, column.shape[1:], type(column[0])) if is_array else None


def _check_alike(parts: list[Block]) -> None:
    for part in parts[1:]:
        pairs = zip(part.columns, parts[0].columns, strict=False)
        if not nest.same(part.structure, parts[0].structure) or any(
            _kind(one) != _kind(other) for one, other in pairs
        ):
            raise Unsupported("its results differ in dtype or shape from row to row")


def _plain(value: Any, depth: int = 0) -> Any:
    if depth > 32:
        raise Unsupported("it returns a deeply nested value")
    if isinstance(value, tuple):
        return tuple([_plain(item, depth + 1) for item in value])
    if not isinstance(value, dict):
        return value
    if not set(map(type, value)) <= SCALARS:
        raise Unsupported("it returns a dict whose keys are not constants")
    return {key: _plain(item, depth + 1) for key, item in value.items()}


def _columns(leaves: list[Any], trace: Trace) -> Iterator[AnyColumn]:
    """Columns that the caller owns: writable, in C order, and overlapping no other."""
    taken = set()
    for leaf in leaves:
        if type(leaf) is Unread and is_numeric(leaf.lists().values):
            # As in the row path, these are no longer lists that `batch` would make ragged.
            yield Objects([row.copy() for row in leaf.lists()])
            continue
        if isinstance(leaf, _Argument) and not leaf.data.flags.writeable:
            column, memory = leaf._column, id(leaf)
        else:
            column = _column(leaf, trace)
            memory = id(root(column))
            if 2 * column.nbytes < root(column).nbytes:  # It would keep the rest alive.
                column = column.copy()
        if memory in taken or not (column.flags.c_contiguous and column.flags.writeable):
            column = column.copy()
        taken.add(memory)
        yield column


def _column(leaf: Any, trace: Trace) -> Array:
    if type(leaf) is StandIn and leaf.data is not None and isinstance(leaf.first, np.number):
        data: Array = leaf.data  # A record may have hundreds of these.
        return data
    first = first_of(leaf, [])
    if type(first) in (str, bytes):
        return leaf.data if varies(leaf) else object_array([first] * trace.rows)
    if type(leaf) in (bool, float):  # The usual result of a branch.
        return _narrowed(np.array([leaf])).repeat(trace.rows)
    if not isinstance(first, list):
        if not (isinstance(leaf, StandIn) and varies(leaf)):
            measure(first, trace)
        return _narrowed(rows_of(leaf)) if is_python(first) else rows_of(leaf)
    measure(np.array(first), trace)
    while isinstance(first, (list, tuple)):
        first = first[0]
    return _narrowed(rows_of(leaf)) if is_python(first) else rows_of(leaf)


def _narrowed(numbers: Array) -> Array:
    """Python's numbers in 32 bits. Large ones, which change the dtype or warn, go row by row."""
    if numbers.dtype == bool:
        return numbers
    if numbers.dtype == np.int64:
        narrow = numbers.astype(np.int32)
        if (narrow == numbers).all():
            return narrow
    elif numbers.dtype == np.float64 and not (np.abs(numbers[np.isfinite(numbers)]) >= 2**24).any():
        return numbers.astype(np.float32)
    raise Unsupported("it returns Python numbers too large for 32 bits")


def _made_up(spec: Any) -> Block | None:
    """A block of ones, on which to try a function without reading anything."""
    leaves, structure = nest.flatten(spec)
    columns = []
    for leaf in leaves:
        shape = getattr(leaf, "shape", None)
        if shape is None or None in shape or np.prod(shape, dtype=float) > BLOCK_BYTES:
            return None
        is_text = leaf.dtype in (str, bytes)
        value = leaf.dtype("1" if leaf.dtype is str else b"1") if is_text else 1
        columns.append(np.full((2, *shape), value, object if is_text else leaf.dtype))
    return Block(structure, columns, 2)


def _in_words(error: Exception) -> str:
    action = str(error) if isinstance(error, Unsupported) else f"raises {type(error).__name__}"
    frames = [
        pair for pair in traceback.walk_tb(error.__traceback__) if REBUILT in pair[0].f_globals
    ]
    if frames:
        return f"{bytecode.place(frames[-1][0].f_code, frames[-1][1])} {action}"
    return action if action.startswith("it") else f"it {action}"
