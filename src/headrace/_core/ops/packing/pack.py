"""pack: documents of any length become rows of one length."""

import itertools
import math
from typing import Any

import numpy as np

from headrace._core.data import origins
from headrace._core.data.block import Block, merge
from headrace._core.data.checks import brief
from headrace._core.data.elements import Array
from headrace._core.data.errors import CheckpointError, add_note
from headrace._core.data.spans import filled, offsets_of
from headrace._core.data.spec import TensorSpec, describe
from headrace._core.ops.batching.padding import canonical, check_token_axis
from headrace._core.ops.packing import placement
from headrace._core.ops.packing.documents import (
    ADDED_KEYS,
    MASK_KEY,
    DocumentReader,
    Documents,
    Fields,
    by_key,
    not_tokens,
)
from headrace._core.ops.packing.rows import packed_rows
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneInput, input_changed
from headrace._core.run.opening import first_good, open_cursor, peek
from headrace._core.run.origins import note_origin
from headrace._core.run.snapshot import Snapshot
from headrace._core.run.survey import surveyed

METHODS = {"concat": placement.joined_and_cut, "best_fit": placement.best_fit}
TOO_LONG = ("split", "truncate", "drop")
MAX_LENGTH = 2**31 - 1  # Positions are int32.
_DOCUMENTS_AHEAD, _TOKENS_AHEAD = 64, 1 << 16


@frozen
class Pack(Operator):
    """An error upstream is an element of its own, ahead of the row that was being filled."""

    row_length: int
    method: str
    buffer_size: int
    padding_values: Any
    too_long: str = "split"

    operator = "pack"

    def declare(self, facts: Facts) -> Facts:
        return facts.fallible().sized(UNKNOWN_CARDINALITY)

    def check(self) -> None:
        if self.facts.spec_is_known:
            self.spec()

    def arguments(self) -> str:
        buffer = "" if self.method == "concat" else f", buffer_size={self.buffer_size}"
        values = canonical(self.padding_values)
        too_long = "" if self.too_long == "split" else f", too_long={self.too_long}"
        return f"{self.row_length}, {self.method}{buffer}, padding_values={values}{too_long}"

    def spec(self) -> Any:
        fields = self._declared_fields() if self.facts.spec_is_known else self._observed_fields()
        self.fillers(fields)
        spec = {key: TensorSpec((self.row_length, *shape), dtype) for key, dtype, shape in fields}
        return spec | dict.fromkeys(ADDED_KEYS, TensorSpec((self.row_length,), np.int32))

    def _declared_fields(self) -> Fields:
        fields = []
        for key, leaf in by_key(self.source.spec()).items():
            is_numeric = isinstance(leaf, TensorSpec) and np.dtype(leaf.dtype).kind in "biufc"
            if not is_numeric or leaf.shape == ():
                raise not_tokens(key, describe(leaf))
            fields.append((key, leaf.dtype.name, (leaf.shape or ())[1:]))
        return tuple(fields)

    def _observed_fields(self) -> Fields:
        """The input's own spec may be that of an empty list, which has no say in the dtype."""
        reader = DocumentReader()
        errors = (reader.read(block, 0)[1] for block in peek(self.source))
        found = (Block.of([reader.fields], error) for error in errors if error or reader.fields)
        return first_good(found, self.operator)  # type: ignore[no-any-return]

    def fillers(self, fields: Fields) -> list[Array]:
        """What pads each field."""
        keys, values = [key for key, _, _ in fields], self.padding_values
        if not isinstance(values, dict):
            values = dict.fromkeys(keys, values)
        if unknown := [key for key in values if key not in (*keys, MASK_KEY)]:
            raise ValueError(
                f"padding_values names {brief(unknown[0])}, but the documents have {brief(keys)}"
            )
        return [
            filled((), np.zeros(0, dtype), values.get(key), f"for {key!r}, padding_values")
            for key, dtype, _ in fields
        ]

    def fitting(self, documents: Documents, row_lengths: Any) -> Documents:
        """What `too_long` leaves of the documents, given the length of each one's rows."""
        instead = row_lengths if self.too_long == "truncate" else 0
        lengths = documents.lengths
        return documents.shortened(np.where(lengths > row_lengths, instead, lengths))

    @property
    def size(self) -> int:
        return self.row_length

    def with_size(self, size: int) -> Node:
        return self.over(row_length=size)

    def stream(self, context: Context) -> Cursor:
        if self.identity in context.take_overs.by_operator:
            return surveyed(_ResizedCursor(context, self), self)
        return _PackCursor(context, self)


class _PackCursor(OneInput):
    """The tokens that wait for a row are always the last ones read. So the bookmark is the place of
    the first document among them, how far the input was read, their number, and the fields.
    """

    bookmark_tag = "pack"

    def __init__(self, context: Context, node: Pack) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node, self._sizer, self._reader = node, context.sizer(), DocumentReader()
        self._length = node.row_length
        self._waiting: list[Documents] = []
        self._places: list[Snapshot] = []  # Of the input, before each block with waiting tokens.
        self._tokens = self._documents = self._bytes = 0
        self._tokens_read = self._rows_read = 0
        self._fillers: list[Array] = []
        remedy = "use a smaller length or buffer_size"
        self._reservation = self._until_closed(context.reserve(node.operator, remedy))

    def _demand(self, wanted: int) -> int:
        node, most = self._node, self._sizer.rows
        if node.method != "concat":
            return min(most, node.buffer_size - self._documents)
        if not node.source.facts.runs_user_code:
            return most
        missing = wanted * self._length - self._tokens
        # The user's functions must not run far ahead, but packing costs as much for one document
        # as for dozens. So read what seems needed, or a small part of what was read so far.
        tokens = self._tokens_read + self._length
        needed, allowed = (n * self._rows_read // tokens for n in (missing, _TOKENS_AHEAD))
        return min(most, max(1 + needed, min(allowed, _DOCUMENTS_AHEAD, self._rows_read // 8)))

    def _produce(self, wanted: int) -> Block | None:
        node, first, held = self._node, self.source.position, self._tokens
        read = self._read(self._demand(wanted))
        if read is None:
            return self._pack(is_last=True) if self._tokens else None
        documents, failures, failed = read
        if node.method == "concat":
            is_due = self._tokens >= self._length
        else:
            is_due = self._documents >= node.buffer_size
        rows = self._pack(is_last=False) if is_due else Block.of([])
        if failures is None:
            return rows
        if not rows.rows:
            return failures
        rows_before = np.zeros(len(failed), np.int64)
        if node.method == "concat":
            earlier = np.searchsorted(documents.positions, first + failed)
            rows_before = (held + offsets_of(documents.lengths)[earlier]) // self._length
        is_error = np.insert(np.zeros(rows.rows, np.int64), rows_before, 1)
        return merge([rows, failures], is_error)

    def _read(self, rows: int) -> tuple[Documents, Block | None, Any] | None:
        """The documents, and any errors with their rows among those read."""
        before = self.source.snapshot()
        block = self.source.next(rows)
        if block is None:
            return None
        self._sizer.observe(block)
        documents, errors = self._reader.read(block, before.position)
        if self._node.too_long != "split":
            documents = self._node.fitting(documents, self._row_lengths(documents))
        for row in errors.keys() - block.errors.keys():
            add_note(
                errors[row], f"raised in {self._node.title} at element {before.position + row}"
            )
            note_origin(errors[row], block, row)
        self._rows_read += block.rows
        if len(documents.lengths):
            self._tokens_read += len(documents.values[0])
            self._places.append(before)
            self._hold(documents)
            self._count_tokens(documents)
        if not errors:
            return documents, None, None
        failed = np.array(sorted(errors))
        in_turn = {number: errors[row] for number, row in enumerate(sorted(errors))}
        failures = Block.of([None] * len(failed), in_turn, origins.taken(block.origins, failed))
        return documents, failures, failed

    def _count_tokens(self, documents: Documents) -> None:
        journal = self.context.journal
        for owner, tokens in documents.tokens_by_owner().items() if journal else ():
            if meter := journal and journal.meters.get(owner):
                meter.tokens += tokens

    def _row_lengths(self, documents: Documents) -> Any:
        return self._length

    def _hold(self, documents: Documents) -> None:
        self._waiting.append(documents)
        self._tokens += len(documents.values[0])
        self._documents += len(documents.lengths)
        self._bytes += sum(values.nbytes for values in documents.values)
        self._reservation.resize(2 * self._bytes)  # Joining needs a second copy for a moment.

    def _keep_after(self, documents: Documents, tokens: int) -> None:
        rest = documents.after(tokens)
        self._waiting, self._tokens, self._documents, self._bytes = [], 0, 0, 0
        if not len(rest.lengths):
            self._places.clear()
            self._reservation.resize(0)
            return
        passed = sum(place.position <= rest.positions[0] for place in self._places)
        del self._places[: passed - 1]
        self._hold(rest)

    def _pack(self, *, is_last: bool) -> Block:
        node, documents = self._node, Documents.joined(self._waiting)
        placed = self._placed(documents, is_last=is_last)
        if not self._fillers:
            for (key, *_), values in zip(self._reader.fields, documents.values, strict=True):
                check_token_axis(node.title, repr(key), documents.lengths, values)
        rows = self._rows(documents, placed, node.row_length)
        self._keep_after(documents, placed.tokens)
        return rows

    def _placed(self, documents: Documents, *, is_last: bool) -> placement.Placement:
        return METHODS[self._node.method](documents.lengths, self._length, is_last=is_last)

    def _rows(self, documents: Documents, placed: placement.Placement, length: int) -> Block:
        widths = (values.itemsize * math.prod(values.shape[1:]) for values in documents.values)
        self._reservation.check(self._bytes + placed.row_count * length * (sum(widths) + 12))
        self._fillers = self._fillers or self._node.fillers(self._reader.fields)
        keys = (key for key, *_ in self._reader.fields)
        fields = zip(keys, documents.values, self._fillers, strict=True)
        rows = packed_rows(list(fields), placed, length)
        rows.origins = documents.origins_by_row(placed)
        return rows

    def _bookmark(self) -> Any:
        place = self.source.snapshot()
        if self._waiting:
            place = self._places[0].at(int(self._waiting[0].positions[0]))
        return place, self.source.position, self._tokens, self._reader.fields

    def _resume(self, bookmark: Any) -> None:
        place, read, tokens, fields = bookmark
        self._reader = DocumentReader(fields)
        self.source.restore(place)
        while left := read - self.source.position:
            if self._read(min(left, self._sizer.rows)) is None:
                raise input_changed(self.source.position, read)
        if self._tokens < tokens:
            raise CheckpointError(
                f"the state was saved with {tokens} tokens waiting in {self._node.title}, but "
                f"their documents now have {self._tokens}; resuming needs unchanged files and "
                "deterministic functions"
            )
        if self._waiting:
            self._keep_after(Documents.joined(self._waiting), self._tokens - tokens)


class _ResizedCursor(_PackCursor):
    """For a length that has changed since a state was saved; see `run.take_overs`.

    Its bookmark adds how far the input was read when each earlier length ended.
    """

    def __init__(self, context: Context, node: Pack) -> None:
        super().__init__(context, node)
        self._periods = context.periods(node, node.row_length).all
        self._ends: list[int] = []

    def _demand(self, wanted: int) -> int:
        # Which length a document meets must not depend on the size of blocks.
        return 1 if self._periods[len(self._ends)].stop < math.inf else super()._demand(wanted)

    def _produce(self, wanted: int) -> Block | None:
        while self.position >= self._periods[len(self._ends)].stop:
            self._ends.append(self.source.position)
        self._length = self._periods[len(self._ends)].size
        if self._node.method == "concat" and self._tokens >= self._length:
            return self._pack(is_last=False)
        return super()._produce(wanted)

    def _row_lengths(self, documents: Documents) -> Any:
        sizes = np.array([period.size for period in self._periods])
        return sizes[np.searchsorted(self._ends, documents.positions, "right")]

    def _placed(self, documents: Documents, *, is_last: bool) -> placement.Placement:
        placed = super()._placed(documents, is_last=is_last)
        for (stop, _), (_, size) in itertools.pairwise(self._periods[len(self._ends) :]):
            if (room := max(0, stop - self.position)) < placed.row_count:
                if self._node.method == "concat":
                    return placed.first_rows(int(room))
                placed = placed.refitted(int(room), size)
        return placed

    def _rows(self, documents: Documents, placed: placement.Placement, length: int) -> Block:
        """Earlier rows are padded. Longer ones are only made to be skipped, so they are cut."""
        if self.context.take_overs.is_surveying(self._node.identity):
            length = self._periods[-2].size
        widest = max(length, *(period.size for period in self._periods[len(self._ends) :]))
        rows = super()._rows(documents, placed, widest)
        rows.columns = [np.ascontiguousarray(column[:, :length]) for column in rows.columns]
        return rows

    def _bookmark(self) -> Any:
        return *super()._bookmark(), *self._ends

    def _resume(self, bookmark: Any) -> None:
        self._ends = list(bookmark[4:])
        super()._resume(bookmark[:4])
