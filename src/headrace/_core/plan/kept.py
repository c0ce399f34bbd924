"""What runs leave for later runs of the same operator: caches, tunings, worker processes.

It lies beside the plan, so nodes stay frozen, and a pickled plan carries none of it.
"""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Identity:
    """Stands for one operator that the user wrote. Nodes rebuilt from its node share it."""


_kept: weakref.WeakKeyDictionary[Identity, dict[Any, Any]] = weakref.WeakKeyDictionary()


def kept(identity: Identity, kind: Callable[[], T]) -> T:
    """The operator's one `kind()`. It is freed with the operator, so it must not refer to it."""
    values = _kept.setdefault(identity, {})
    found: T = values[kind] if kind in values else values.setdefault(kind, kind())
    return found
