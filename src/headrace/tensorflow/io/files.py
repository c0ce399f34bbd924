"""Reading and writing whole files, and writing records."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import io
from headrace._core.storage import whole_files
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import string
from headrace.tensorflow.io import gfile
from headrace.tensorflow.strings.each import items, scalar
from headrace.tensorflow.tensor import OBJECT
from headrace.tensorflow.wrapping import op

__all__ = ["TFRecordOptions", "TFRecordWriter", "matching_files", "read_file", "write_file"]


@op
@gfile.with_tensorflows_errors
def read_file(filename: Any) -> Any:
    return io.read_file(os.fsdecode(scalar(filename)))


@gfile.with_tensorflows_errors
def write_file(filename: Any, contents: Any, name: Any = None) -> None:
    path = os.fsdecode(scalar(filename))
    gfile.makedirs(os.path.dirname(path) or ".")
    whole_files.write_whole(path, scalar(contents))


@op
def matching_files(pattern: Any) -> Any:
    return np.array(sorted(map(os.fsencode, gfile.glob(items(array(pattern, string))))), OBJECT)


@dataclass(init=False)
class TFRecordOptions:
    """zlib's own settings change no record, and have no effect."""

    compression_type: str

    def __init__(self, compression_type: str | None = None, *tuning: Any, **named: Any) -> None:
        self.compression_type = compression_type or ""


class TFRecordWriter(io.TFRecordWriter):
    @gfile.with_tensorflows_errors
    def __init__(self, path: Any, options: Any = None) -> None:
        super().__init__(os.fsdecode(path), options or "")  # A name's ending decides nothing.

    def write(self, record: Any) -> None:
        super().write(record.encode() if isinstance(record, str) else record)
