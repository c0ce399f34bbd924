"""Telling an error of a user's function where its input came from; see `data.origins`."""

from headrace._core.data.block import Block
from headrace._core.data.errors import add_note
from headrace._core.data.origins import in_words, sliced

_NOTE = "its input came from "


def note_origin(error: Exception, block: Block, row: int) -> Exception:
    if place := in_words(block.origins, row):
        add_note(error, _NOTE + place)
    return error


def inherit(results: Block, given: Block) -> Block:
    """Give a function's results the origins of its first rows, and name those in new errors."""
    results.origins = given.origins
    if results.rows < given.rows:
        results.origins = sliced(given.origins, 0, results.rows)
    if results.errors:
        for row in results.errors.keys() - given.errors.keys():
            note_origin(results.errors[row], given, row)
    return results


def noted_origin(error: Exception) -> str:
    """The note that `note_origin` added, in brackets, to follow the error's message."""
    notes = map(str, vars(error).get("__notes__") or ())
    return next((f" ({note})" for note in notes if note.startswith(_NOTE)), "")
