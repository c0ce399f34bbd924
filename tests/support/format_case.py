"""One row of the table in formats/test_format_contract.py."""

from collections.abc import Callable
from typing import NamedTuple


class FormatCase(NamedTuple):
    """How to write and read a file of numbered rows."""

    file_name: str
    encode: Callable  # A list of numbers below 10**6, to the bytes of a file.
    read: Callable  # A path, to the public dataset.
    number: Callable = int  # An element, to its number.
    flags: tuple = ()  # What `peek` and `verify` need besides the file.
    compressible: bool = True  # Whether the file may be compressed as a whole.
    rows_before_cut: bool = True  # False if a cut is noticed before any row is read.
    cut_is_visible: bool = True  # False if a cut file is a valid one, unless it is compressed.
    seeks_remotely: bool = True  # False if only local files can be read by position.
