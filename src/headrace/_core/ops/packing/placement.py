"""Which tokens go into which packed row. Saved states rely on these choices staying as they are."""

import bisect
from typing import NamedTuple

import numpy as np

from headrace._core.data.elements import Indices
from headrace._core.data.spans import offsets_of


class Placement(NamedTuple):
    """Segments, sorted by row. Together they are the first tokens of the documents."""

    starts: Indices  # Among the tokens of all documents.
    lengths: Indices
    rows: Indices

    @property
    def row_count(self) -> int:
        return int(self.rows[-1]) + 1

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    def first_rows(self, count: int) -> "Placement":
        return Placement(*(values[: np.searchsorted(self.rows, count)] for values in self))

    def refitted(self, first_row: int, length: int) -> "Placement":
        """With the segments from a row on placed anew, in rows of another length."""
        kept = self.first_rows(first_row)
        starts, lengths, _ = (values[len(kept.rows) :] for values in self)
        anew, offsets = _longest_first(lengths, length), offsets_of(lengths)
        segments = np.searchsorted(offsets, anew.starts, "right") - 1
        moved = (
            anew.starts - offsets[segments] + starts[segments],
            anew.lengths,
            anew.rows + first_row,
        )
        return Placement(*map(np.concatenate, zip(kept, moved, strict=True)))


def joined_and_cut(lengths: Indices, length: int, *, is_last: bool) -> Placement:
    """Unless these are the last documents, what does not fill a row is left over."""
    offsets = offsets_of(lengths)
    end = int(offsets[-1]) if is_last else int(offsets[-1]) // length * length
    starts = np.union1d(offsets[offsets < end], np.arange(0, end, length))
    return Placement(starts, np.diff(starts, append=end), starts // length)


def best_fit(lengths: Indices, length: int, *, is_last: bool) -> Placement:
    """Unless these are the last documents, a few may be left over rather than begin a row."""
    everything = _longest_first(lengths, length)
    whole_rows = everything.tokens // length
    if is_last or 100 * everything.tokens >= 99 * everything.row_count * length:
        return everything
    # A little slack, or the smallest documents would spill into a row of their own.
    room = whole_rows * length * 199 // 200
    count = int(np.searchsorted(np.cumsum(lengths), room, side="right"))
    if not count:
        return everything
    fewer = _longest_first(lengths[:count], length)
    is_fuller = fewer.tokens * everything.row_count > everything.tokens * fewer.row_count
    return fewer if is_fuller else everything


def _longest_first(lengths: Indices, length: int) -> Placement:
    offsets, counts = offsets_of(lengths), -(-lengths // length)
    within = np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)
    starts = np.repeat(offsets[:-1], counts) + within * length
    sizes = np.diff(starts, append=offsets[-1])
    order = np.argsort(-sizes, kind="stable")
    bins = np.empty(len(sizes), np.int64)
    bins[order] = _tightest_bins(sizes[order].tolist(), length)
    # Rows go by their earliest segment, or training would see the longest documents first.
    firsts = np.unique(bins, return_index=True)[1]
    rows = np.argsort(np.argsort(firsts))[bins]
    order = np.argsort(rows, kind="stable")
    return Placement(starts[order], sizes[order], rows[order])


def _tightest_bins(sizes: list[int], capacity: int) -> list[int]:
    rooms: list[int] = []  # Sorted: the free space of each open bin, times `most`, plus its number.
    chosen, most, opened = [], len(sizes), 0
    for size in sizes:
        at = bisect.bisect_left(rooms, size * most)
        if at < len(rooms):
            room = rooms.pop(at)
        else:
            room, opened = capacity * most + opened, opened + 1
        chosen.append(room % most)
        if (room := room - size * most) >= most:
            bisect.insort(rooms, room)
    return chosen
