"""`tf.compat`."""

import importlib
import os
from typing import Any

from headrace.tensorflow.scope import out_of_scope


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    if isinstance(bytes_or_text, bytes | bytearray):
        return bytes(bytes_or_text)
    return as_text(bytes_or_text).encode(encoding)


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    if not isinstance(bytes_or_text, str | bytes):
        raise TypeError(f"expected text or bytes, got a {type(bytes_or_text).__name__}")
    return bytes_or_text if isinstance(bytes_or_text, str) else bytes_or_text.decode(encoding)


as_str = as_text


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    return as_text(value, encoding) if isinstance(value, bytes) else str(value)


def path_to_str(path: Any) -> Any:
    return as_str_any(os.fspath(path)) if isinstance(path, os.PathLike) else path


def __getattr__(name: str) -> Any:
    if name in ("v1", "v2"):
        return importlib.import_module(f"{__name__}.{name}")
    return out_of_scope(__name__)(name)
