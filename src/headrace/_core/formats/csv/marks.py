"""Deciding once, for all files of a dataset, what the marks in their numbers mean."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from headrace._core.formats.csv.layout import Layout
from headrace._core.formats.csv.survey import Ambiguous, Marks


class SharedMarks:
    """For each delimiter, one file is the witness: the first whose numbers prove their marks.

    Files with another delimiter come from another writer, so they may differ where nothing is in
    doubt. The witness follows from the list of files, never from the order of reading.

    Args:
        first_layouts: Gives the layouts of the dataset's first files. None if they cannot be known
            ahead: then a file is only checked against those read before it, and borrows nothing.
        are_at_hand: Whether those layouts cost nothing, so that even a file that shows only whole
            numbers may as well take the witness's marks, for the rows further on.
    """

    def __init__(
        self, first_layouts: Callable[[Layout], Iterable[Layout]] | None, *, are_at_hand: bool
    ) -> None:
        self._first_layouts, self._are_at_hand = first_layouts, are_at_hand
        self._witnesses: dict[str, Layout | None] = {}

    def applied_to(self, layout: Layout) -> Layout:
        """Raises Ambiguous if the file disagrees with the others, or nothing settles it."""
        own, delimiter = layout.marks, layout.dialect.delimiter
        if not (own or self._are_at_hand):
            return layout
        if delimiter not in self._witnesses:
            self._witnesses[delimiter] = self._find_witness(layout)
        witness = self._witnesses[delimiter] or layout
        shared, is_alike = witness.marks, witness.dialect.delimiter == delimiter
        if not (own and shared):
            return (
                replace(layout, dialect=shared.applied_to(layout.dialect))
                if shared and is_alike
                else layout
            )
        if shared.is_proved and not own.is_proved and is_alike and self._first_layouts:
            mark = "," if own.ambiguity else "."  # The one in its numbers.
            if mark in (shared.decimal, shared.thousands):
                return replace(layout, dialect=shared.applied_to(layout.dialect))
        if own.ambiguity:
            raise Ambiguous(own.ambiguity)
        self._witnesses[delimiter] = witness
        if own.decimal != shared.decimal and (is_alike or not own.is_proved):
            raise Ambiguous(
                f"{layout.path} has numbers like {_example(own)}, but {witness.path} has them like "
                f"{_example(shared)}; pass decimal= and thousands= if one pair fits all files, or "
                "else read them as separate datasets"
            )
        return layout

    def _find_witness(self, layout: Layout) -> Layout | None:
        """Failing proof among files with its delimiter, one with another is heard against it."""
        delimiter = layout.dialect.delimiter
        fallbacks: dict[bool, Layout] = {}
        for other in self._first_layouts(layout) if self._first_layouts else ():
            if not other.marks or other.marks.ambiguity:
                continue
            is_alike = other.dialect.delimiter == delimiter
            if is_alike and other.marks.is_proved:
                return other
            if is_alike or other.marks.is_proved:
                fallbacks.setdefault(is_alike, other)
        return fallbacks.get(False) or fallbacks.get(True)


def _example(marks: Marks) -> str:
    return f"1{marks.thousands}234{marks.decimal}5" if marks.is_proved else "1.234"
