"""Which of a loader's passes its state follows.

A pass that gives only one batch, which is not its epoch's last, is a look: `next(iter(loader))`. A
look counts as no epoch, does not take the lead from a pass that is under way, and leaves a loaded
place for the next pass. A place after one batch may be that of a loop of looks, which must move on,
so it is left only once.
"""

import weakref
from typing import Any


class Lead:
    """The pass that was advanced last. A load makes a new `Lead`, which earlier passes lack."""

    def __init__(self) -> None:
        self.holder: weakref.ref[Any] | None = None

    def is_under_way(self, position: int) -> bool:
        """Whether the leading pass, which stands at `position`, may well go on."""
        return position > 1 and self.holder is not None and self.holder() is not None
