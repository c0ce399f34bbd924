"""Finding a prepared dataset, and reading what its folder says about it."""

import contextlib
import fnmatch
import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from headrace._core.data import checks, nest
from headrace._core.data.errors import DataError
from headrace._core.storage.urls import is_remote
from headrace.tfds.features import Feature, feature_from
from headrace.tfds.folders import checked_folder, child, matching, missing, read_text
from headrace.tfds.splits import FileSlice, SplitDict, SplitInfo

_NAME = re.compile(r"(\w{1,200})(?:/([\w.+-]{1,200}))?(?::((?:\d+|\*)(?:\.(?:\d+|\*)){2}))?")
_VERSION, _INFO = re.compile(r"(\d+)\.(\d+)\.(\d+)"), "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass(frozen=True)
class DatasetInfo:
    name: str
    config_name: str
    version: str
    data_dir: str
    file_format: str
    features: Feature
    supervised_keys: Any
    splits: SplitDict
    disable_shuffling: bool
    description: str = field(repr=False)
    citation: str = field(repr=False)
    homepage: str = field(repr=False)

    @property
    def full_name(self) -> str:
        return "/".join(filter(None, [self.name, self.config_name, self.version]))


def find_folder(name: Any, data_dir: Any, storage_options: Any = None) -> str:
    """DATA_DIR/NAME/CONFIG/VERSION, with the default config and the highest version that fits."""
    if not (parts := _NAME.fullmatch(checks.text("name", name))):
        raise ValueError(
            f"name must be such as 'mnist', 'glue/cola' or 'mnist:3.*.*', got {checks.brief(name)}"
        )
    root = checked_folder("data_dir", default_data_dir(data_dir), storage_options)
    dataset, config, version = child(root, parts[1]), parts[2], parts[3] or "*"
    if not config:
        defaults = child(dataset, ".config/metadata.json")
        with contextlib.suppress(FileNotFoundError), _json(defaults) as content:
            config = checks.text("default_config_name", content["default_config_name"])
    parent = child(dataset, config) if config else dataset
    if "*" not in version and missing([child(parent, f"{version}/{_INFO}")]) is None:
        return child(parent, version)  # A web server need not list its folders for this.
    if found := fnmatch.filter(_versions(parent, "*"), version):
        return child(parent, found[-1])

    present = [
        ":".join(f"{parts[1]}/{folder}".rsplit("/", 1))
        for pattern in ("*", "*/*")
        for folder in _versions(dataset, pattern)
    ]
    remedy = "copy it there" if is_remote(root) else f"add --data-dir {shlex.quote(root)}"
    raise FileNotFoundError(
        f"no dataset of the name {name!r} is prepared in the data_dir {root}"
        + f", which has {checks.brief(present)}" * bool(present)
        + f". Loading downloads nothing: run `headrace tfds prepare {name}`, and {remedy}"
    )


def default_data_dir(given: Any) -> Any:
    if given is None:
        return os.environ.get("TFDS_DATA_DIR") or os.path.expanduser("~/tensorflow_datasets")
    return given


def _versions(parent: str, pattern: str) -> list[str]:
    """Folders below `parent`, the lowest version first. Unfinished ones have longer names."""
    found = [file.rpartition("/")[0] for file in matching(parent, f"{pattern}/{_INFO}")]
    numbers = {folder: _VERSION.fullmatch(folder.rpartition("/")[2]) for folder in found}
    keyed = [(list(map(int, match.groups())), name) for name, match in numbers.items() if match]
    return [folder for _, folder in sorted(keyed)]


@contextlib.contextmanager
def _json(file: str) -> Iterator[Any]:
    """The file's content. Whatever goes wrong while it is used is blamed on the file."""
    text = read_text(file)
    try:
        yield json.loads(text)
    except DataError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{file} is not as TFDS writes it ({type(error).__name__}: {error}); prepare the "
            "dataset again"
        ) from None


def read_info(folder: str) -> DatasetInfo:
    with _json(child(folder, "features.json")) as content:
        features = feature_from(content, folder)
    with _json(child(folder, _INFO)) as content:
        name, format = content["name"], content.get("fileFormat", "tfrecord")
        splits = [_split(split, folder, name, format) for split in content["splits"]]
        keys = _keys(content["supervisedKeys"]) if content.get("supervisedKeys") else None
        if unknown := [key for key in nest.flatten(keys or ())[0] if key not in features]:  # type: ignore[operator]
            raise ValueError(f"the supervised key {unknown[0]!r} is no feature")
        return DatasetInfo(
            name,
            content.get("configName", ""),
            content.get("version", ""),
            folder,
            format,
            features,
            keys,
            SplitDict({split.name: split for split in splits}),
            content.get("disableShuffling", False),
            content.get("description", ""),
            content.get("citation", ""),
            next(iter(content.get("location", {}).get("urls", [])), ""),
        )


def _split(content: dict[str, Any], folder: str, dataset: str, format: str) -> SplitInfo:
    lengths = [
        checks.integer("a length", int(n), 0, 2**48) for n in content.get("shardLengths", [])
    ]
    count, slices = f"{len(lengths):05}", []
    for number, length in enumerate(lengths):
        index = f"{number:0{len(count)}}"
        values = {
            "DATASET": dataset,
            "SPLIT": content["name"],
            "FILEFORMAT": format,
            "SHARD_INDEX": index,
            "NUM_SHARDS": count,
            "SHARD_X_OF_Y": f"{index}-of-{count}",
        }
        file = (content.get("filepathTemplate") or _TEMPLATE).format_map(values)
        slices.append(FileSlice(child(folder, file), length, 0, length))
    return SplitInfo(content["name"], slices)


def _keys(node: dict[str, Any]) -> Any:
    match node:
        case {"tuple": content}:
            return tuple(map(_keys, content.get("items", [])))
        case {"dict": content}:
            return {key: _keys(item) for key, item in sorted(content.get("dict", {}).items())}
        case {"input": first, "output": second}:  # From before the keys could be nested.
            return first, second
    return node["featureKey"]
