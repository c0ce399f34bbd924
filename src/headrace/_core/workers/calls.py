"""A call of a row function in another process: what is sent, what runs there, what comes back."""

import contextlib
import pickle
import traceback
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import holding_warnings, located, warn
from headrace._core.run.threads import Stop
from headrace._core.workers.row_function import Partial, RowFunction, split_rest

ATTEMPTS = 3  # For rows whose worker dies.
_SMALLEST_SEPARATE_ARRAY = 32 << 10


class RemoteTraceback(Exception):
    """The cause of an exception from a worker: its traceback there, as text."""


def dumps(value: Any, buffer_callback: Any = None) -> bytes:
    """With cloudpickle, since lambdas and classes of the main script have no importable name."""
    import cloudpickle

    return bytes(cloudpickle.dumps(value, 5, buffer_callback))


def dumps_apart(value: Any) -> tuple[bytes, list[memoryview]]:
    """A pickle, and the memory of the large arrays that are left out of it."""
    arrays: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _SMALLEST_SEPARATE_ARRAY:
            arrays.append(buffer.raw())
        return not is_large

    return dumps(value, stays_inside), arrays


def dump_function(function: Any, executor: str) -> bytes:
    try:
        return dumps(function)
    except Exception as error:
        raise TypeError(
            f"executor={executor!r} must pickle the function and all that it refers to, but: "
            f"{error}. Open files, locks and connections inside the function, or use threads"
        ) from error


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


class Request(NamedTuple):
    structure: Any
    columns: list[Any]
    positions: Sequence[int] | Indices
    failed_rows: list[int]  # Their errors stay with the sender.
    float_errors: Mapping[str, Any] = {}  # NumPy's error state where the request was made.

    @staticmethod
    def of(block: Block, positions: Sequence[int] | Indices) -> "Request":
        # Slices of other columns would take their whole buffer along.
        compact = block if block.is_dense else block.copy()
        # "call" and "log" name a callback, which stays in this process.
        state = {kind: how for kind, how in np.geterr().items() if how not in ("call", "log")}
        return Request(block.structure, compact.columns, positions, list(block.errors), state)

    def run(self, function: RowFunction) -> "Reply":
        skipped = dict.fromkeys(self.failed_rows, Exception())
        rows = Block(self.structure, self.columns, len(self.positions), skipped)
        with np.errstate(**self.float_errors), holding_warnings() as messages:
            results, _ = split_rest(function.until_full(rows, self.positions, Stop()))
        reply = Reply.of(results, self.failed_rows)
        return reply._replace(warnings=list(dict.fromkeys(messages)))


class Reply(NamedTuple):
    structure: Any
    columns: list[Any]
    errors: dict[int, SentError]
    rows: int  # Fewer than were sent, if those filled a block.
    warnings: Sequence[str] = ()

    @staticmethod
    def of(results: Block, failed_before: Sequence[int]) -> "Reply":
        errors = {r: SentError.of(e) for r, e in results.errors.items() if r not in failed_before}
        results = results.compacted()  # A few large arrays travel faster than many small ones.
        return Reply(results.structure, results.columns, errors, results.rows)

    def without_unpicklable(self, request: Request, operator: str) -> "Reply":
        """With an error in place of each result that cannot be sent."""
        results = Block(self.structure, self.columns, self.rows).elements()
        errors = dict(self.errors)
        for row, result in enumerate(results):
            try:
                dumps(result)
            except Exception as error:
                problem = TypeError(f"the function's result cannot leave its worker: {error}")
                errors[row] = SentError.of(located(problem, operator, int(request.positions[row])))
                results[row] = None
        block = Block.of(results)
        return self._replace(structure=block.structure, columns=block.columns, errors=errors)

    def block(self, given: Block) -> Block | Partial:
        errors = {row: sent.exception() for row, sent in self.errors.items()}
        errors |= {row: error for row, error in given.errors.items() if row < self.rows}
        for message in self.warnings:
            warn(message)
        results = Block(self.structure, self.columns, self.rows, errors)
        if self.rows == given.rows:
            return results
        return Partial(results, given.slice(self.rows, given.rows))


def gave_up(operator: str, positions: Sequence[int] | Indices, reason: str) -> RuntimeError:
    return RuntimeError(
        f"a worker of {operator} died {ATTEMPTS} times on elements {positions[0]} to "
        f"{positions[-1]} ({reason}); the function may crash or run out of memory on one of them. "
        "Run it without executor to find out"
    )
