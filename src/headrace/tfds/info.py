"""Finding a prepared dataset, and reading what its folder says about it."""

import contextlib
import fnmatch
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headrace._core.data import checks, nest
from headrace._core.data.errors import DataError
from headrace._core.storage.paths import local_folder
from headrace.tfds.features import Feature, feature_from, read_text
from headrace.tfds.splits import Piece, SplitDict, SplitInfo

_NAME = re.compile(r"(\w{1,200})(?:/([\w.+-]{1,200}))?(?::((?:\d+|\*)(?:\.(?:\d+|\*)){2}))?")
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


def find_folder(name: Any, data_dir: Any) -> Path:
    """DATA_DIR/NAME/CONFIG/VERSION, with the default config and the highest version that fits."""
    if not (parts := _NAME.fullmatch(checks.text("name", name))):
        raise ValueError(
            f"name must be such as 'mnist', 'glue/cola' or 'mnist:3.*.*', got {checks.brief(name)}"
        )
    if data_dir is None:
        data_dir = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    root = Path(os.path.expanduser(local_folder("data_dir", data_dir)))
    dataset, config, version = root / parts[1], parts[2], parts[3] or "*"
    if not config and (defaults := dataset / ".config" / "metadata.json").exists():
        with _json(defaults) as content:
            config = checks.text("default_config_name", content["default_config_name"])
    found = [f for f in _versions(dataset / (config or "")) if fnmatch.fnmatch(f.name, version)]
    if found:
        return found[-1]

    folders = [f for parent in [dataset, *sorted(dataset.glob("*"))] for f in _versions(parent)]
    present = [f"{f.parent.relative_to(root).as_posix()}:{f.name}" for f in folders]
    raise FileNotFoundError(
        f"no dataset of the name {name!r} is prepared in the data_dir {root}"
        + f", which has {checks.brief(present)}" * bool(present)
        + ". headrace downloads nothing: where tensorflow-datasets is installed, run "
        f"tfds.builder({name!r}, data_dir={str(root)!r}).download_and_prepare()"
    )


def _versions(parent: Path) -> list[Path]:
    """The lowest first. What TFDS has not finished has a longer name."""
    folders = (file.parent for file in parent.glob("*/dataset_info.json"))
    whole = (folder for folder in folders if re.fullmatch(r"\d+\.\d+\.\d+", folder.name))
    return sorted(whole, key=lambda folder: [int(part) for part in folder.name.split(".")])


@contextlib.contextmanager
def _json(file: Path) -> Iterator[Any]:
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


def read_info(folder: Path) -> DatasetInfo:
    with _json(folder / "features.json") as content:
        features = feature_from(content, folder)
    with _json(folder / "dataset_info.json") as content:
        name, format = content["name"], content.get("fileFormat", "tfrecord")
        splits = [_split(split, folder, name, format) for split in content["splits"]]
        keys = _keys(content["supervisedKeys"]) if content.get("supervisedKeys") else None
        if unknown := [key for key in nest.flatten(keys or ())[0] if key not in features]:  # type: ignore[operator]
            raise ValueError(f"the supervised key {unknown[0]!r} is no feature")
        return DatasetInfo(
            name,
            content.get("configName", ""),
            folder.name,
            str(folder),
            format,
            features,
            keys,
            SplitDict({split.name: split for split in splits}),
            content.get("disableShuffling", False),
            content.get("description", ""),
            content.get("citation", ""),
            next(iter(content.get("location", {}).get("urls", [])), ""),
        )


def _split(content: dict[str, Any], folder: Path, dataset: str, format: str) -> SplitInfo:
    lengths = [
        checks.integer("a length", int(n), 0, 2**48) for n in content.get("shardLengths", [])
    ]
    count, pieces = f"{len(lengths):05}", []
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
        pieces.append(Piece(str(folder / file), length, 0, length))
    return SplitInfo(content["name"], pieces)


def _keys(node: dict[str, Any]) -> Any:
    match node:
        case {"tuple": content}:
            return tuple(map(_keys, content.get("items", [])))
        case {"dict": content}:
            return {key: _keys(item) for key, item in sorted(content.get("dict", {}).items())}
        case {"input": first, "output": second}:  # From before the keys could be nested.
            return first, second
    return node["featureKey"]
