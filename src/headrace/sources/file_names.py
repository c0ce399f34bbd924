"""list_files."""

from headrace.core.elements import object_array
from headrace.sources.arrays import TensorSlices
from headrace.sources.paths import describe_files


class FileNames(TensorSlices):
    operator = "list_files"

    def __init__(self, paths: list[str]) -> None:
        super().__init__(object_array(paths))
        self.paths = paths

    def arguments(self) -> str:
        return describe_files(self.paths)
