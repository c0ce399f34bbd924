"""text_dataset_from_directory."""

import functools
import os
from collections.abc import Sequence
from typing import Any

from headrace._core.data import checks
from headrace._core.data.errors import DataError
from headrace._core.data.spec import TensorSpec
from headrace._core.storage.encoding import encoding_name, unicode_encoding
from headrace.folders.datasets import FileKind, from_directory


def text_dataset_from_directory(
    directory: str | os.PathLike[str],
    labels: str | Sequence[Any] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    max_length: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool | None = None,
    format: str = "tf",
    verbose: bool = True,
    *,
    encoding: str | None = None,
) -> Any:
    """Batches of `(texts, labels)` from the .txt files of a folder, as in Keras.

    The result has `class_names` and `file_paths`. A file that cannot be read is an error in its
    place, which names it.

    Args:
        directory: A local folder with a subfolder for each class. Files may lie at any depth.
        labels: "inferred" from the subfolders; a list with a number for each file, in the order
            of their paths; or None, for the texts alone.
        label_mode: "int" (int32), "categorical" (one-hot float32), "binary" (float32, of shape
            `[1]`) or None.
        class_names: The subfolders to read, in the order of their labels. By default all, sorted.
        batch_size: None gives single rows.
        max_length: Cuts each text to this many bytes of UTF-8, between two characters.
        shuffle: Whether each epoch has a new, uniformly random order.
        seed: Fixes those orders, and puts the same files into each subset as Keras does.
        validation_split: The fraction of the files that is kept for validation.
        subset: "training", "validation", or "both" for a pair of datasets.
        follow_links: Whether to enter links to folders inside a class's folder. By default, only
            those that lead out of `directory`.
        format: Keras's choice of loader. Either gives a `Dataset`.
        verbose: Whether to print the number of files, and the progress of a long scan.
        encoding: Of the files. By default UTF-8, unless a byte-order mark says otherwise.
    """
    limit = None if max_length is None else checks.integer("max_length", max_length, 0, 2**62)
    decode = functools.partial(_decode, encoding_name(encoding), limit)
    spec = TensorSpec((), str)
    return from_directory(
        FileKind("text_dataset_from_directory", (".txt",), decode, spec, f"max_length={limit}"),
        directory,
        labels=labels,
        label_mode=label_mode,
        class_names=class_names,
        batch_size=batch_size,
        shuffle=shuffle,
        seed=seed,
        validation_split=validation_split,
        subset=subset,
        follow_links=follow_links,
        format=format,
        verbose=verbose,
    )


def _decode(encoding: str | None, limit: int | None, data: bytes) -> str:
    # Every byte-order mark begins beyond ASCII.
    if encoding is None and (not data[:3].isascii() or b"\0" in data):
        try:
            encoding = unicode_encoding("", data)
        except DataError as error:  # The loader puts the path first.
            raise ValueError(str(error).lstrip(", ")) from None
    try:
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding or "utf-8", "replace").count("\n") + 1
        raise ValueError(
            f"line {line} is not valid {encoding or 'utf-8'} ({error.reason}); pass the right "
            "encoding=, such as 'cp1252'"
        ) from None
    return text if limit is None else text[:limit].encode()[:limit].decode(errors="ignore")
