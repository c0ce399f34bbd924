"""A call of a row function in another process: what is sent, what runs there, what comes back."""

import contextlib
import pickle
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.columns import Objects
from headrace._core.data.elements import Indices
from headrace._core.data.errors import holding_warnings, located, warn
from headrace._core.run.threads import Stop
from headrace._core.workers.pickling import SMALLEST_SEPARATE_ARRAY, Pickler
from headrace._core.workers.row_function import Partial, RowFunction, split_rest

ATTEMPTS = 3  # For rows whose worker dies.


class RemoteTraceback(Exception):
    """The cause of an exception from a worker: its traceback there, as text."""


def dumps(value: Any) -> bytes:
    return Pickler(sys.maxsize).apart(value)[0]


def float_errors() -> dict[str, Any]:
    """NumPy's error state. "call" and "log" name a callback, which stays in this process."""
    return {kind: how for kind, how in np.geterr().items() if how not in ("call", "log")}


class SentError(NamedTuple):
    """An exception in parts. Pickle alone fails on those with constructors of their own."""

    pickled: list[bytes]  # Ways to rebuild it, the best first.
    summary: str
    trace: str

    @staticmethod
    def of(error: Exception) -> "SentError":
        ways = []
        for way in error, (type(error), error.args, vars(error)), (type(error), (str(error),), {}):
            with contextlib.suppress(Exception):
                ways.append(dumps(way))
        return SentError(ways, str(error), "".join(traceback.format_exception(error)))

    def _rebuilt(self) -> Exception:
        for way in self.pickled:
            with contextlib.suppress(Exception):
                error = pickle.loads(way)
                if isinstance(error, tuple):
                    kind, arguments, attributes = error
                    error = kind.__new__(kind)
                    error.args = arguments
                    vars(error).update(attributes)
                if isinstance(error, Exception) and str(error) == self.summary:
                    return error
        return RuntimeError(self.summary)

    def exception(self) -> Exception:
        error = self._rebuilt()
        error.__cause__ = RemoteTraceback(f"\n{self.trace}")
        return error


def _compact(block: Block) -> Block:
    """A slice of ragged rows would take its whole buffer along."""
    return block if all(type(c) in (np.ndarray, Objects) for c in block.columns) else block.copy()


class Request(NamedTuple):
    structure: Any
    columns: list[Any]
    positions: Sequence[int] | Indices
    failed_rows: list[int]  # Their errors stay with the sender.
    float_errors: Mapping[str, Any]
    keys: tuple[int, int | None]  # The function's `key` and `global_key`.

    @staticmethod
    def of(
        block: Block, positions: Sequence[int] | Indices, keys: tuple[int, int | None]
    ) -> "Request":
        columns = (block if block.is_dense else block.copy()).columns
        return Request(
            block.structure, columns, positions, list(block.errors), float_errors(), keys
        )

    def run(self, function: RowFunction, stop: Stop) -> "Reply":
        skipped = dict.fromkeys(self.failed_rows, Exception())
        rows = Block(self.structure, self.columns, len(self.positions), skipped)
        function = replace(function, key=self.keys[0], global_key=self.keys[1])
        with np.errstate(**self.float_errors), holding_warnings() as messages:
            results, _ = split_rest(function.until_full(rows, self.positions, stop))
        reply = Reply.of(results, self.positions, function.operator, self.failed_rows)
        return reply._replace(warnings=list(dict.fromkeys(messages)))


class Reply(NamedTuple):
    """A block on its way from a worker."""

    structure: Any
    columns: list[Any]
    errors: dict[int, SentError]
    rows: int  # Fewer than were sent, if those filled a block.
    positions: Sequence[int] | Indices
    operator: str
    warnings: Sequence[str] = ()

    @staticmethod
    def of(
        block: Block, positions: Sequence[int] | Indices, operator: str, known: Sequence[int] = ()
    ) -> "Reply":
        """The receiver has the errors of the rows in `known`."""
        errors = {row: SentError.of(e) for row, e in block.errors.items() if row not in known}
        if block.rows > 1 and block.nbytes < SMALLEST_SEPARATE_ARRAY * block.rows:
            block = block.compacted()  # A few large arrays travel faster than many small ones.
        columns = _compact(block).columns
        return Reply(block.structure, columns, errors, block.rows, positions, operator)

    def without_unpicklable(self) -> "Reply":
        """With an error in place of each result that cannot be sent."""
        results = Block(self.structure, self.columns, self.rows).elements()
        errors = dict(self.errors)
        for row, result in enumerate(results):
            try:
                dumps(result)
            except Exception as error:
                problem = TypeError(f"the function's result cannot leave its worker: {error}")
                errors[row] = SentError.of(
                    located(problem, self.operator, int(self.positions[row]))
                )
                results[row] = None
        block = Block.of(results)
        return self._replace(structure=block.structure, columns=block.columns, errors=errors)

    def unpacked(self) -> Block:
        for message in self.warnings:
            warn(message)
        errors = {row: sent.exception() for row, sent in self.errors.items()}
        return Block(self.structure, self.columns, self.rows, errors)

    def block(self, given: Block) -> Block | Partial:
        results = self.unpacked()
        if earlier := {row: error for row, error in given.errors.items() if row < self.rows}:
            results.errors = {**results.errors, **earlier}
        if self.rows == given.rows:
            return results
        return Partial(results, given.slice(self.rows, given.rows))


def gave_up(operator: str, positions: Sequence[int] | Indices, reason: str) -> RuntimeError:
    return RuntimeError(
        f"a worker of {operator} died {ATTEMPTS} times on elements {positions[0]} to "
        f"{positions[-1]} ({reason}); the function may crash or run out of memory on one of them. "
        "Run it without executor to find out"
    )
