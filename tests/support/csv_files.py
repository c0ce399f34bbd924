"""Helpers of the CSV tests."""

import headrace as hr
from support import plain


def write(folder, content, name="t.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def in_order(path, batch_size=1, **arguments):
    return hr.make_csv_dataset(path, batch_size, num_epochs=1, shuffle=False, **arguments)


def table(path, **arguments):
    """The whole file as {name: array}."""
    (batch,) = in_order(path, 10**9, **arguments)
    return batch


def cells(path, **arguments):
    return plain(table(path, **arguments))
