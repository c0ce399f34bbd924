"""list_files."""

import os

from headrace.core.elements import object_array
from headrace.core.state import digest
from headrace.sources.arrays import TensorSlices


class FileNames(TensorSlices):
    operator = "list_files"

    def __init__(self, paths: list[str]) -> None:
        super().__init__(object_array(paths))
        self._paths = paths

    def arguments(self) -> str:
        return describe_files(self._paths)


def describe_files(paths: list[str]) -> str:
    """Names and lengths, without folders, so that data may move between saving and restoring."""
    files = [f"{os.path.basename(path)} ({_size(path)})" for path in paths]
    if len(files) <= 2:
        return ", ".join(files)
    return f"{files[0]} and {len(files) - 1} more #{digest(str(files))}"


def _size(path: str) -> str:
    try:
        return "folder" if os.path.isdir(path) else f"{os.path.getsize(path)} bytes"
    except OSError:
        return "missing"
