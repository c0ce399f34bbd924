"""Arguments that several readers take."""

from typing import Any

from headrace.data import checks
from headrace.dataset import Dataset
from headrace.engine.plan import Node
from headrace.formats.nodes import FileNames
from headrace.storage.paths import expand_patterns


def file_names(filenames: Any) -> Node:
    """A path, a pattern, a list of those, or a dataset of paths."""
    if isinstance(filenames, Dataset):
        return filenames._plan
    return FileNames(expand_patterns("filenames", filenames))


def check_buffer_size(buffer_size: Any) -> None:
    """tf.data's read buffer. headrace sizes its own reads, so the value is only checked."""
    if buffer_size is not None:
        checks.size_or_autotune("buffer_size", buffer_size, 0)
