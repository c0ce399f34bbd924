"""Picking out the few events that may matter to `slim`, without a Python step for each scalar."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from headrace.summary.event_parts import GRAPH_PLUGINS, SUMMARY
from headrace.summary.scanning import Records

_FEW_RECORDS = 16
_MOST_TAGS = 64  # Searching for more costs more than reading every event.
_TIME_KEY, _STEP_KEY, _SUMMARY_KEY = 0x09, 0x10, SUMMARY << 3 | 2


def rows_to_inspect(records: Records, graph_tags: set[bytes]) -> Iterator[int]:
    """All rows but the summaries that name neither a graph plugin nor one of `graph_tags`.

    The caller may add to `graph_tags` between rows.
    """
    count = len(records.starts)
    if count < _FEW_RECORDS:
        yield from range(count)
        return
    suspect = ~_are_summaries(records)
    if _may_hold(records, b"graph"):  # Every plugin's name starts so.
        for plugin in GRAPH_PLUGINS:
            _mark_holders(records, plugin.encode(), suspect)
    searched: set[bytes] = set()
    next_row = 0
    while len(graph_tags) <= _MOST_TAGS and b"" not in graph_tags:
        for tag in graph_tags - searched:
            _mark_holders(records, tag, suspect)
            searched.add(tag)
        for row in (next_row + np.flatnonzero(suspect[next_row:])).tolist():
            yield row
            next_row = row + 1
            if len(graph_tags) > len(searched):
                break
        else:
            return
    yield from range(next_row, count)


def _are_summaries(records: Records) -> NDArray[np.bool_]:
    """Which events begin as writers begin a summary: a time, perhaps a step, then the summary."""
    data = records.data
    starts = np.minimum(records.starts, len(data) - 18)
    octets = np.frombuffer(data, np.uint8)
    words = np.ndarray(len(data) - 17, "<u8", data, offset=10, strides=1)[starts]
    # The step ends at the first byte without its top bit; `unit` is 1 in the byte after that.
    ends = ~words & np.uint64(0x0080808080808080)
    unit = (ends & -ends) << np.uint64(1)
    follows_step = ((words & unit * np.uint64(255)) == unit * np.uint64(_SUMMARY_KEY)) & (unit > 0)
    second_key = octets[9:].take(starts)
    found: NDArray[np.bool_] = (second_key == _STEP_KEY) & follows_step
    found |= second_key == _SUMMARY_KEY
    found &= (octets.take(starts) == _TIME_KEY) & (starts == records.starts)
    return found


def _may_hold(records: Records, needle: bytes) -> bool:
    """Looks for the first five bytes, in pairs. That is several times faster than `bytes.find`."""
    if len(needle) < 5:
        return True
    pairs = np.frombuffer(records.data, "<u2", records.size // 2)
    for shift in (0, 1):
        first, second = np.frombuffer(needle, "<u2", 2, shift)
        if ((pairs[:-1] == first) & (pairs[1:] == second)).any():
            return True
    return False


def _mark_holders(records: Records, name: bytes, marks: NDArray[np.bool_]) -> None:
    needle = bytes([len(name)]) + name if len(name) < 128 else name
    at, size = 0, records.size if _may_hold(records, needle) else 0
    while (at := records.data.find(needle, at, size)) >= 0:
        row = max(0, int(records.starts.searchsorted(at, "right")) - 1)
        marks[row] = True
        at = max(at + 1, int(records.stops[row]))
