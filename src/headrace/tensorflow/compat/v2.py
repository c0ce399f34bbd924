"""`tf.compat.v2`: the same names as `tf`."""

import importlib
from typing import Any


def enable_v2_behavior() -> None:
    """There is no other."""


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name not in ("__version__", "__internal__"):
        raise AttributeError(name)
    return globals().setdefault(name, getattr(importlib.import_module("headrace.tensorflow"), name))
