"""batch_by_tokens: rows of like length, as many as fit a number of tokens."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace._core.data import nest, origins
from headrace._core.data.block import Block
from headrace._core.data.checks import brief
from headrace._core.data.elements import Array, Indices
from headrace._core.data.errors import DataError, add_note, located
from headrace._core.data.ragged import RaggedRows
from headrace._core.ops.batching.batch import collated
from headrace._core.ops.batching.padding import Padding, check_token_axis
from headrace._core.ops.mapping.seeding import RowKeys
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Following
from headrace._core.run.opening import open_cursor
from headrace._core.run.origins import note_origin
from headrace._core.workers.row_function import RowFunction


@frozen
class BatchByTokens(Operator):
    """Each `buffer_size` rows give their errors, then their batches by their earliest row."""

    max_tokens: int
    buffer_size: int
    padding: Padding
    size: Callable[..., Any] | None = None

    operator = "batch_by_tokens"

    def declare(self, facts: Facts) -> Facts:
        facts = facts.calling_user_code(keeps_spec=True) if self.size else facts
        return facts.fallible().sized(UNKNOWN_CARDINALITY)

    def check(self) -> None:
        multiple = self.padding.multiple  # One for each axis begins with that of the tokens.
        first = multiple[0] if isinstance(multiple, tuple) and multiple else multiple
        if isinstance(first, int) and first > self.max_tokens:
            raise ValueError(
                f"pad_to_multiple_of must be at most max_tokens, {self.max_tokens}; got "
                f"{self.padding.multiple}"
            )
        self.known_leaves()

    def arguments(self) -> str:
        size = ", size=function" if self.size else ""
        return f"{self.max_tokens}, buffer_size={self.buffer_size}, {self.padding}{size}"

    def spec(self) -> Any:
        return self.padding.spec(self.source.general_spec(), None)

    def collate(self, rows: Block, context: Context) -> Any:
        return self.padding.collate(rows, context, self.input_leaves)

    def stream(self, context: Context) -> Cursor:
        return _BatchByTokensCursor(context, self)


def _length(value: Any) -> int:
    if isinstance(value, tuple | dict):
        return max(map(_length, nest.flatten(value)[0]), default=0)
    if isinstance(value, list):
        return len(value)
    return int(shape[0]) if (shape := getattr(value, "shape", ())) else 0


def _lengths(rows: Block) -> Indices:
    """A row without tokens counts as one, so that batches stay bounded."""
    lengths = np.ones(rows.rows, np.int64)
    for column in rows.columns:
        if isinstance(column, RaggedRows):
            found = column.lengths
        elif isinstance(column, np.ndarray):
            found = np.array(column.shape[1] if column.ndim > 1 else 0)
        else:
            found = np.fromiter(map(_length, column), np.int64, rows.rows)
        np.maximum(lengths, found, out=lengths)
    return lengths


def _padded_length(row: Any, padding: Padding) -> int:
    """Where the components are padded to different multiples."""
    leaves, structure = nest.flatten(row)
    steps = [n if isinstance(n, int) else (*n, 1)[0] for n in padding.multiples(structure)]
    padded = (n + -n % step for n, step in zip(map(_length, leaves), steps, strict=True))
    return max([1, *padded])


def _groups(rows: Indices, lengths: Array, max_tokens: int) -> Iterator[Indices]:
    rows, start = rows[np.argsort(-lengths[rows], kind="stable")], 0
    while start < len(rows):
        stop = start + int(max_tokens // lengths[rows[start]].item())
        yield np.sort(rows[start:stop])
        start = stop


class _BatchByTokensCursor(Following):
    def __init__(self, context: Context, node: BatchByTokens) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node, self._sizer = node, context.sizer()
        operator, remedy = f"{node.operator}(buffer_size={node.buffer_size})", "use a smaller one"
        self._reservation = self._until_closed(context.reserve(operator, remedy))

    def _own_lengths(self, rows: Block, first: int, errors: dict[int, Exception]) -> Array:
        node, lengths = self._node, _lengths(rows)
        if not first and (lengths == 1).all():
            for leaf in nest.flatten(rows.slice(0, 1).elements()[0])[0]:
                check_token_axis(node.title, "its input", lengths, leaf)
        if not isinstance(node.padding.multiple, int):
            for row, element in enumerate(rows.elements()):
                if row not in errors:
                    lengths[row] = _padded_length(element, node.padding)
        return lengths

    def _given_lengths(self, rows: Block, first: int, errors: dict[int, Exception]) -> Array:
        node, lengths = self._node, np.ones(rows.rows)
        assert node.size is not None
        measure = RowKeys.of(node, self.context).given_to(RowFunction(node.size, node.title))
        sizes = measure.beside(rows, first, self.context.stop)
        errors.update(sizes.errors)
        for row, size in enumerate(sizes.elements()):
            is_number = isinstance(size, np.generic | np.ndarray) and size.dtype.kind in "iuf"
            if is_number and not size.ndim and size >= 0:
                lengths[row] = max(1, size)
            elif row not in errors:
                problem = DataError(f"size must return a number of at least 0, got {brief(size)}")
                errors[row] = located(problem, node.title, first + row)
        return lengths

    def _produce(self, wanted: int) -> Block | None:
        node, first = self._node, self.source.position
        buffer = Accumulator(self._reservation, node.source.sure_rows(node.buffer_size))
        buffer.fill(node.buffer_size, self.source.next, self._sizer)
        if not buffer.rows:
            return None
        rows = buffer.join()
        errors = dict(rows.errors)
        lengths = (self._given_lengths if node.size else self._own_lengths)(rows, first, errors)
        if isinstance(node.padding.multiple, int) and node.padding.multiple > 1:
            lengths += -lengths % node.padding.multiple
        rows.errors = {}
        for row in set(np.flatnonzero(lengths > node.max_tokens).tolist()) - errors.keys():
            errors[row] = DataError(
                f"a row has {lengths[row]:.15g} tokens when padded, which is more than max_tokens, "
                f"{node.max_tokens}; raise that, or cut or filter such rows"
            )
            add_note(errors[row], f"raised in {node.title} at element {first + row}")
            note_origin(errors[row], rows, row)
        good = np.delete(np.arange(rows.rows), list(errors))
        groups = sorted(_groups(good, lengths, node.max_tokens), key=lambda group: group[0])
        batches = collated(map(rows.move, groups), lambda group: node.collate(group, self.context))
        failures = [errors[row] for row in sorted(errors)]
        later = {len(failures) + row: error for row, error in batches.errors.items()}
        elements = [None] * len(failures) + batches.elements()
        failed = origins.taken(rows.origins, np.array(sorted(errors), np.int64))
        members = origins.joined([failed, batches.origins], [len(errors), batches.rows])
        block = Block.of(elements, dict(enumerate(failures)) | later, members)
        self._reservation.resize(block.nbytes)
        return block
