"""Where the random operations that keep a state get their numbers."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np


class _Row(threading.local):
    # Inside a pipeline's function: the row's generator, or what makes it when it is first needed.
    source: Any = None


row = _Row()
_outside: list[np.random.Generator] = []


def reseed(seed: int | None) -> None:
    _outside[:] = [np.random.default_rng(None if seed is None else seed % 2**64)]


def generator(seed: Any = None) -> np.random.Generator:
    """The generator of the row at hand, or the process's own outside a pipeline.

    Args:
        seed: An operation's `seed`.
    """
    source: np.random.Generator | Callable[[], np.random.Generator] | None = row.source
    if source is None:
        if not _outside:
            reseed(None)
        return _outside[0]
    if callable(source):
        source = row.source = source()
    return source
