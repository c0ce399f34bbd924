"""Noticing that a source's rows are others, or in another order, than when a state was saved.

States keep these checksums, so the rules here must never change.
"""

import os
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

_MOST_TEXTS, _MOST_CHARACTERS = 1 << 16, 256
_MOST_ROWS, _MOST_VALUES = 256, 16  # An array may be a huge memmap.


def sample_of(columns: Iterable[Any]) -> str:
    """A checksum of evenly spaced rows. It is empty unless some column has text or numbers."""
    samples = list(filter(None, map(_sample, columns)))
    return f"{zlib.crc32(b''.join(samples)):08x}" if samples else ""


def _spaced(rows: Any, most: int) -> Any:
    return rows[:: max(1, -(-len(rows) // most))]


def _sample(column: Any) -> bytes:
    if type(column) in (list, tuple):
        return _of_texts(_spaced(column, _MOST_TEXTS))
    if not isinstance(column, np.ndarray) or not column.size:
        return b""
    if column.dtype.kind in "OUST":
        return _of_texts(_spaced(column, _MOST_TEXTS).tolist()) if column.ndim == 1 else b""
    if column.dtype.kind not in "biuf":
        return b""
    rows = _spaced(column, _MOST_ROWS)
    places = np.array(_spaced(range(column[0].size), _MOST_VALUES))
    values = rows[(..., *np.unravel_index(places, rows.shape[1:]))] if rows.ndim > 1 else rows
    if values.dtype.kind != "f":
        return bytes(values.astype("<i8").tobytes())
    # Only where they rise, since another machine may round them in another way.
    return bytes((values[1:] > values[:-1]).tobytes())


def _of_texts(items: Any) -> bytes:
    """Without the folder that all share, and without a URL's query: files may move."""
    if not all(isinstance(item, str | bytes | os.PathLike) for item in items):
        return b""
    texts = [x.decode("latin-1") if isinstance(x, bytes) else os.fspath(x) for x in items]
    texts = [text.partition("?")[0] if "://" in text[:32] else text for text in texts]
    shared = os.path.commonprefix(texts)  # noqa: RUF071  (It is cut at a separator next.)
    start = max(shared.rfind("/"), shared.rfind("\\")) + 1
    ends = (text[start:][-_MOST_CHARACTERS:].replace("\\", "/") for text in texts)
    return "\n".join(ends).encode(errors="surrogatepass")
