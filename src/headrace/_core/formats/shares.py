"""Dividing a list of files among partitions. States depend on the result: it must never change."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace._core.data.block import Block
from headrace._core.formats.indexing import for_each_file
from headrace._core.formats.origins import traced_stream
from headrace._core.formats.protocol import Format, Part
from headrace._core.formats.reader import Reader
from headrace._core.ops.combining.nested import Schedule
from headrace._core.plan.node import Share, frozen
from headrace._core.plan.shares import Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.sources.ranges import Range
from headrace._core.storage.paths import file_sizes

_EVEN_ENOUGH = 1.05  # The largest share over the smallest.
_PIECES_A_SHARE = (1, 2, 4, 8, 16, 32)  # Few are better: every cut costs each rank a read.


class Piece(NamedTuple):
    path: str
    part: Part
    size: float


@frozen
class ReadPieces(Reader):
    """The rows of each piece whose number the input gives."""

    pieces: Sequence[Piece]
    given: Schedule

    @property
    def schedule(self) -> Schedule:
        return self.given

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        path, part, _ = self.pieces[row.elements()[0]]
        return traced_stream(self.format, context, path, part)


def file_shares(reader: Reader, paths: list[str], partitions: int) -> list[Share]:
    """Even shares, if the files can be entered. If there are too few pieces, several partitions
    read the same one and take turns at its rows.
    """

    def share(pieces: list[Piece], turns: Turns | None = None) -> Share:
        numbers = Range(0, len(pieces), 1, np.dtype(np.int64))
        fields = numbers, reader.format, pieces, reader.schedule
        node = ReadPieces(*fields, name=reader.name, identity=reader.identity)
        return Share(node, sum(p.size for p in pieces) / (turns.workers if turns else 1), turns)

    pieces = _pieces(reader.format, paths, partitions)
    groups = min(partitions, max(1, sum(piece.size > 0 for piece in pieces)))
    dealt = [[pieces[n] for n in hand] for hand in _dealt([p.size for p in pieces], groups)]
    readers = _readers([sum(piece.size for piece in hand) for hand in dealt], partitions)
    return [
        share(hand, Turns(count, number) if count > 1 else None)
        for hand, count in zip(dealt, readers, strict=True)
        for number in range(count)
    ]


def _pieces(format: Format, paths: list[str], partitions: int) -> list[Piece]:
    stated: list[int | None] = []
    for size_or_error in file_sizes(paths):
        if isinstance(size_or_error, OSError):
            raise size_or_error
        stated.append(size_or_error)
    known = [size for size in stated if size is not None] or [1]
    sizes = [sum(known) / len(known) if size is None else size for size in stated]
    counts = dict(zip(paths, _piece_counts(sizes, partitions), strict=True))
    cut = [path for path, count in counts.items() if count > 1]
    found = for_each_file(lambda path: format.divide(path, counts[path]), cut)
    divided = dict(zip(cut, found, strict=True))
    pieces = []
    for path, size in zip(paths, sizes, strict=True):
        parts = divided.get(path, [Part()])
        # A format's own sizes may leave out headers and footers, and whole files have those.
        weights = [1 if part.size is None else max(part.size, 1) for part in parts]
        total = sum(weights)
        pieces += [Piece(path, p, size * w / total) for p, w in zip(parts, weights, strict=True)]
    return pieces


def _piece_counts(sizes: list[float], partitions: int) -> list[int]:
    """How many pieces to cut each file into, so that they can be dealt evenly."""
    total = sum(sizes) or 1
    for fineness in (0, *_PIECES_A_SHARE):
        counts = [max(1, math.ceil(size * fineness * partitions / total)) for size in sizes]
        pieces = [size / n for size, n in zip(sizes, counts, strict=True) for _ in range(n)]
        loads = [sum(pieces[n] for n in hand) for hand in _dealt(pieces, partitions)]
        if max(loads) <= _EVEN_ENOUGH * min(loads):
            break
    return counts


def _dealt(sizes: list[float], hands: int) -> list[list[int]]:
    """The numbers of each hand's pieces, in order. The largest go first, to the lightest hand."""
    loads = [(0.0, hand) for hand in range(hands)]
    dealt: list[list[int]] = [[] for _ in range(hands)]
    for number in sorted(range(len(sizes)), key=lambda n: -sizes[n]):
        load, hand = loads[0]
        heapq.heapreplace(loads, (load + sizes[number], hand))
        dealt[hand].append(number)
    return sorted(map(sorted, dealt))


def _readers(sizes: list[float], partitions: int) -> list[int]:
    """How many partitions read each hand."""
    counts = [1] * len(sizes)
    loads = sorted((-size, hand) for hand, size in enumerate(sizes))
    for _ in range(partitions - len(sizes)):
        hand = loads[0][1]
        counts[hand] += 1
        heapq.heapreplace(loads, (-sizes[hand] / counts[hand], hand))
    return counts
