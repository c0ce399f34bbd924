"""Datasets of paths."""

from collections.abc import Iterator

from headrace.data import checks
from headrace.data.elements import object_array
from headrace.engine.plan import Node
from headrace.sources.arrays import TensorSlices
from headrace.storage.paths import describe_files


class FileNames(TensorSlices):
    operator = "list_files"

    def __init__(self, paths: list[str]) -> None:
        super().__init__(object_array(paths))
        self.paths = paths

    def arguments(self) -> str:
        return describe_files(self.paths)


def first_paths(names: Node) -> Iterator[str]:
    """The paths with which a dataset begins, before any shuffle, and so in every epoch."""
    if isinstance(names, FileNames):
        return iter(names.paths)
    rows = (block.elements()[0] for block in names.peek() if not block.errors)
    return (checks.path("each of filenames", row) for row in rows)
