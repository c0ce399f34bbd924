"""Which of a loader's passes its state follows, and which passes are only looks.

A pass that gives only an epoch's first batch is a look, and counts as no epoch. One batch from
elsewhere in an epoch may be the last step of a resumed loop, unless it is a glance, which is
`next(iter(loader))`. So only a glance leaves the loader's place as it was.
"""

import dis
import weakref
from types import CodeType, FrameType
from typing import Any


class Lead:
    """The pass that was advanced last. A load makes a new `Lead`, which earlier passes lack."""

    def __init__(self) -> None:
        self.holder: weakref.ref[Any] | None = None


def call_in(frame: FrameType | None) -> tuple[CodeType, int] | None:
    """The call that `frame` is making. A pass is a glance if one call advances it and frees it."""
    if frame and "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]]:
        return frame.f_code, frame.f_lasti
    return None
