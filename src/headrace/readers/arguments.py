"""Arguments that several readers take."""

from typing import Any

from headrace._core.data import checks
from headrace._core.formats.nodes import FileNames
from headrace._core.formats.reader import WithStorageOptions
from headrace._core.plan.node import Node
from headrace._core.storage import urls
from headrace._core.storage.paths import expand_patterns
from headrace.dataset import Dataset


def file_names(filenames: Any, storage_options: Any = None) -> Node:
    """A path, a pattern, a list of those, or a dataset of paths.

    A reader passes on its `storage_options` here and nowhere else: its format then gets paths
    that carry them (`storage.urls.Url`).
    """
    if not isinstance(filenames, Dataset):
        return FileNames(expand_patterns("filenames", filenames, storage_options))
    options = urls.storage_options(storage_options)
    return WithStorageOptions(filenames._plan, options) if options else filenames._plan


def check_buffer_size(buffer_size: Any) -> None:
    """tf.data's read buffer. headrace sizes its own reads, so the value is only checked."""
    if buffer_size is not None:
        checks.size_or_autotune("buffer_size", buffer_size, 0)
