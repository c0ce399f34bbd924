"""The files that a pass has opened lately.

A bookmark describes only the files that are open at its place. `shuffle`, `pack` and the like go
back to an earlier place, and from there read files again that no bookmark describes. Rows
that are read by position have no bookmark at all.
"""

import zlib
from collections.abc import Sequence

from headrace._core.data.errors import CheckpointError

_MOST_FILES = 64
_NAME_DIGITS, _ENTRY_DIGITS = 8, 12


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"


def _entries(text: str) -> dict[str, str]:
    entries = (text[at : at + _ENTRY_DIGITS] for at in range(0, len(text), _ENTRY_DIGITS))
    return {entry[:_NAME_DIGITS]: entry for entry in entries}


class OpenedFiles:
    """`text` goes into states. For each file, it has a checksum of the path and one of the stamp.

    Not of the name alone, which files in several folders may share. So moved files go unchecked.
    """

    def __init__(self, saved: str) -> None:
        self._expected = _entries(saved)
        self._latest = _entries(saved[-_MOST_FILES * _ENTRY_DIGITS :])
        self.text = "".join(self._latest.values())

    def add(self, path: str, stamp: object, *, group: Sequence[str] = ()) -> None:
        """With a `group`, one entry stands for all of those paths, of which `path` is the first."""
        name = _checksum("\n".join([path, *group]))
        entry = (name + _checksum(str(stamp)))[:_ENTRY_DIGITS]
        if self._expected.get(name, entry) != entry:
            others = " or a later file" * (len(group) > 1)
            raise CheckpointError(
                f"{path}{others} has changed since the state was saved; resuming needs unchanged "
                "files"
            )
        # Each step is atomic. A lock could be left held in a forked child.
        self._latest.pop(name, None)
        self._latest[name] = entry
        for oldest in list(self._latest)[:-_MOST_FILES]:
            self._latest.pop(oldest, None)
        self.text = "".join(self._latest.values())

    def restored(self) -> None:
        """From here on, files are read from their start, whatever they held before."""
        self._expected = {}
