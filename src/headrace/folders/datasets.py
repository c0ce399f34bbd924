"""What all the `*_dataset_from_directory` functions do: scan, label, split, shuffle and batch."""

import errno
import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import checks
from headrace._core.data.checks import AUTOTUNE
from headrace._core.data.elements import Indices
from headrace._core.data.spec import TensorSpec
from headrace._core.state.fingerprint import digest
from headrace._core.storage.paths import is_remote
from headrace.dataset import Dataset
from headrace.folders import labels as labelling
from headrace.folders.labels import Labels
from headrace.folders.nodes import FileNumbers, Load
from headrace.folders.scan import class_folders, find_files


class FileKind(NamedTuple):
    """How one loader differs from the others."""

    public_name: str
    suffixes: tuple[str, ...]  # In lower case, with their dots.
    # From a file's bytes to its row, on many threads. A ValueError gets the file's path put first.
    decode: Callable[[bytes], Any]
    spec: TensorSpec  # Of that row.
    choices: str  # The arguments that decide that row. Fingerprints contain this text.
    batch: Callable[[Dataset, int], Dataset] = Dataset.batch
    # Gives the `decode` to use instead, for rows that depend on the folder's other files.
    fit: Callable[[list[str]], Callable[[bytes], Any]] | None = None


class FolderDataset(Dataset):
    """A Dataset that knows its files. As in Keras, datasets derived from it do not."""

    class_names: list[str] | None
    file_paths: list[str]


def from_directory(
    kind: FileKind,
    directory: Any,
    *,
    labels: Any,
    label_mode: Any,
    class_names: Any,
    batch_size: Any,
    shuffle: Any,
    seed: Any,
    validation_split: Any,
    subset: Any,
    follow_links: Any,
    format: Any,
    verbose: Any,
) -> Any:
    """A `FolderDataset`, or a tuple of two for `subset="both"`. It checks all these arguments."""
    size = None if batch_size is None else checks.size("batch_size", batch_size)
    shuffle, verbose = checks.flag("shuffle", shuffle), checks.flag("verbose", verbose)
    seed = None if seed is None else checks.integer("seed", seed, 0, 2**32 - 1)
    check_format(format)
    fraction = _validation_fraction(validation_split, subset)
    folder = _local_directory(directory)
    follow = None if follow_links is None else checks.flag("follow_links", follow_links)
    names, found = _labelled_files(kind, folder, labels, label_mode, class_names, follow, verbose)
    if verbose:
        classes = f" belonging to {len(found.class_names)} classes" if found else ""
        print(f"Found {len(names)} files{classes}.")

    # Files are listed class by class, and a call for one subset cannot know the other's `shuffle`.
    splits_at_random = bool(fraction) and (shuffle or subset != "both" or found is not None)
    if splits_at_random and seed is None:
        raise ValueError(
            "validation_split needs a seed, also with shuffle=False, or the subsets could overlap "
            "or miss classes; pass the same one for both subsets"
        )
    order = np.arange(len(names))
    if seed is not None and (shuffle or splits_at_random):
        # Keras's order, from a generator that NumPy never changes.
        np.random.RandomState(seed).shuffle(order)
    prefix = os.path.join(folder, "")
    paths = [prefix + name for name in names]
    decode = kind.fit(paths) if kind.fit else kind.decode

    def dataset_of(numbers: Indices, shuffled: bool) -> FolderDataset:
        picked = numbers.tolist()
        listing = ascii([names[number].replace(os.sep, "/") for number in picked])
        if found:
            listing += str(found.values[numbers].tolist())
        rows = Dataset(FileNumbers(kind.public_name, numbers, digest(listing), paths))
        if shuffled:
            rows = rows.shuffle(len(numbers), seed)
        described = {"paths": paths, "labels": found, "decoded": kind.spec, "choices": kind.choices}
        rows = Dataset(Load(rows._plan, decode, AUTOTUNE, **described))  # type: ignore[arg-type]
        result = FolderDataset((kind.batch(rows, size) if size else rows)._plan)
        result.class_names = list(found.class_names) if found else None
        result.file_paths = [paths[number] for number in picked]
        return result

    def part(name: str, shuffled: bool) -> FolderDataset:
        cut = len(order) - int(fraction * len(order))
        numbers = order[:cut] if name == "training" else order[cut:]
        if not len(numbers):
            raise ValueError(
                f"validation_split={fraction} leaves none of the {len(order)} files for {name}"
            )
        if verbose:
            print(f"Using {len(numbers)} files for {name}.")
        return dataset_of(numbers if shuffle else np.sort(numbers), shuffled)

    if subset == "both":
        return part("training", shuffle), part("validation", False)
    return part(subset, shuffle) if subset else dataset_of(order, shuffle)


def check_format(format: Any) -> None:
    """Keras's choice between its two loaders. There is one here, so the value is only checked."""
    _one_of("format", format, ("tf", "grain"))


def _one_of(name: str, value: Any, allowed: tuple[str | None, ...]) -> None:
    if not isinstance(value, str | None) or value not in allowed:
        raise ValueError(f"{name} must be one of {allowed}, got {checks.brief(value)}")


def _validation_fraction(fraction: Any, subset: Any) -> float:
    _one_of("subset", subset, ("training", "validation", "both", None))
    if fraction is not None and not (
        isinstance(fraction, int | float | np.floating) and 0 <= fraction < 1
    ):
        raise ValueError(f"validation_split must be between 0 and 1, got {checks.brief(fraction)}")
    if bool(fraction) != bool(subset):
        raise ValueError("validation_split and subset must be given together")
    return float(fraction or 0)


def _local_directory(directory: Any) -> str:
    folder = os.path.expanduser(checks.path("directory", directory))
    if is_remote(folder):
        raise ValueError(
            f"directory must be a local folder, got {checks.brief(folder)}; copy or mount it, or "
            "use Dataset.list_files and hr.io.read_file"
        )
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "directory is no folder", folder)
    return folder


def _labelled_files(
    kind: FileKind,
    directory: str,
    labels: Any,
    mode: Any,
    class_names: Any,
    follow_links: bool | None,
    verbose: bool,
) -> tuple[list[str], Labels | None]:
    """The paths within `directory`, and their labels."""
    _one_of("label_mode", mode, (*labelling.MODES, None))
    is_inferred = isinstance(labels, str) and labels == "inferred"
    values = None if is_inferred or labels is None else labelling.given_values(labels)
    is_inferred = is_inferred and mode is not None
    if class_names is not None and not is_inferred:
        raise ValueError("class_names needs labels='inferred' and a label_mode")
    folders = _classes(directory, class_names) if is_inferred else [""]
    by_folder = find_files(directory, folders, kind.suffixes, follow_links, verbose)
    names = list(itertools.chain.from_iterable(by_folder))
    if not names:
        where = f"the subfolders of directory {directory!r}"
        hint = "; for files that lie in the directory itself, pass labels=None"
        if not is_inferred:
            where, hint = f"directory {directory!r}", ""
        raise ValueError(f"no file in {where} ends in {' or '.join(kind.suffixes)}{hint}")
    if is_inferred:
        return names, labelling.inferred(list(map(len, by_folder)), mode, folders)
    if values is None or mode is None:
        return names, None
    return names, labelling.given(values, mode, len(names))


def _classes(directory: str, class_names: Any) -> list[str]:
    present = class_folders(directory)
    if class_names is None:
        return present
    wanted = [checks.text("class_names", n) for n in checks.sequence("class_names", class_names)]
    if not wanted or len(set(wanted)) < len(wanted):
        raise ValueError(f"class_names must name subfolders once each, got {checks.brief(wanted)}")
    if missing := sorted(set(wanted) - set(present)):
        raise ValueError(
            f"class_names has {checks.brief(missing)}, but the subfolders of {directory!r} are "
            f"{checks.brief(present)}"
        )
    return wanted
