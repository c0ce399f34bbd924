"""`tfds.load`, and the builders behind it."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from headrace._core.data import checks, nest
from headrace._core.data.errors import DataError
from headrace._core.formats.array_record import ArrayRecord
from headrace._core.formats.parquet import Parquet
from headrace._core.formats.protocol import Format
from headrace._core.formats.tfrecord import TFRecord
from headrace._core.sources.arrow_schema import ColumnChoice
from headrace._core.storage.paths import opening_once
from headrace.dataset import Dataset
from headrace.tfds.choices import chosen, finished
from headrace.tfds.decoding import ID, decoded
from headrace.tfds.fields import fields_of
from headrace.tfds.folders import checked_folder, missing
from headrace.tfds.info import DatasetInfo, find_folder, read_info
from headrace.tfds.read_config import ReadConfig
from headrace.tfds.shards import CYCLE_LENGTH, ReadShards, slice_numbers
from headrace.tfds.splits import FileSlice

Folder = str | os.PathLike[str]


def load(
    name: str,
    *,
    split: Any = None,
    data_dir: Folder | None = None,
    as_supervised: bool = False,
    shuffle_files: bool = False,
    with_info: bool = False,
    batch_size: int | None = None,
    seed: int | None = None,
    decoders: Any = None,
    read_config: ReadConfig | None = None,
    download: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """A dataset that TFDS has prepared, with TFDS's rows in TFDS's order. Nothing is downloaded.

    Args:
        name: Such as "mnist", "glue/cola" or "mnist:3.*.*". The highest version that fits is read.
        split: Such as "train", "train[:80%]" or "train+test"; or a list, tuple or dict of those,
            which gives datasets in the same form. None gives a dict of all splits.
        data_dir: A folder or its URL. By default $TFDS_DATA_DIR, or else ~/tensorflow_datasets.
        as_supervised: Give (input, label) in place of a dict, and decode nothing else.
        shuffle_files: Take the files in a new order in each epoch.
        with_info: Return `(datasets, info)`.
        batch_size: Give padded batches. -1 gives a whole split as one batch, not as a dataset.
        seed: For `shuffle_files`.
        decoders: Those of `tfds.decode`, in dicts that are nested as the features are.
        download: Either value reads what is prepared, and refuses what is not.
        storage_options: Arguments for the fsspec file system of a URL, such as credentials.

    Raises:
        FileNotFoundError: The dataset is not prepared. The message says how to prepare it.
    """
    checks.flag("download", download)
    with_info, config = checks.flag("with_info", with_info), _checked_config(read_config)
    if checks.seed("seed", seed) is not None:
        config = config.replace(shuffle_seed=seed)
    found = builder(name, data_dir=data_dir, storage_options=storage_options)
    datasets = found.as_dataset(
        split,
        batch_size=batch_size,
        shuffle_files=shuffle_files,
        decoders=decoders,
        read_config=config,
        as_supervised=as_supervised,
    )
    return (datasets, found.info) if with_info else datasets


def builder(
    name: str,
    *,
    data_dir: Folder | None = None,
    config: str | None = None,
    version: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> "Builder":
    """The prepared dataset that `load` would read. `config` and `version` may be in `name`."""
    title, _, given = checks.text("name", name).partition(":")
    if config is not None:
        title += f"/{checks.text('config', config)}"
    versions = [given, None if version is None else checks.text("version", version)]
    try:
        folder = find_folder(":".join([title, *filter(None, versions)]), data_dir, storage_options)
    except ValueError as error:
        if str(error).startswith("name") and (config, version) != (None, None):
            raise ValueError(f"with config and version, {error}") from None
        raise
    return Builder(read_info(folder))


def builder_from_directory(
    builder_dir: Folder, *, storage_options: Mapping[str, Any] | None = None
) -> "Builder":
    """The dataset in the folder of one version, which holds dataset_info.json."""
    folder = checked_folder("builder_dir", builder_dir, storage_options)
    try:
        return Builder(read_info(folder))
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"builder_dir must be the folder of one version, such as mnist/3.0.1: {error}"
        ) from None


def as_numpy(dataset: Any) -> Any:
    """Its argument, since a dataset's rows are NumPy's values already."""
    return dataset


class Builder:
    """A prepared dataset, with its `info`, `name`, `version` and `data_dir`."""

    _slices: Callable[[Any], Any] = staticmethod(Dataset.from_tensor_slices)
    _id = ID

    def __init__(self, info: DatasetInfo) -> None:
        self.info = info
        self.name, self.version, self.data_dir = info.name, info.version, info.data_dir

    def download_and_prepare(self, **_: Any) -> None:
        """Nothing is left to do: there is a builder only for what is prepared."""

    def as_dataset(
        self,
        split: Any = None,
        *,
        batch_size: int | None = None,
        shuffle_files: bool = False,
        decoders: Any = None,
        read_config: ReadConfig | None = None,
        as_supervised: bool = False,
    ) -> Any:
        """The datasets of `split`. The arguments are those of `load`."""
        shuffled, config = checks.flag("shuffle_files", shuffle_files), _checked_config(read_config)
        size = None if batch_size is None else checks.integer("batch_size", batch_size, -1)
        if size == 0:
            raise ValueError("batch_size must be at least 1, or -1 for a whole split; got 0")
        features, finish = chosen(self.info.features, decoders, self._slices)
        fields = fields_of(features)
        if checks.flag("as_supervised", as_supervised):
            keys = self._supervised_keys(fields)
            fields = nest.map_leaves(fields.__getitem__, keys)
            finish = finish and nest.map_leaves(finish.get, keys)
        elif config.add_tfds_id:
            fields = fields | {"tfds_id": self._id}

        def build(wanted: Any) -> Any:
            if isinstance(wanted, dict):
                return {key: build(item) for key, item in wanted.items()}
            if isinstance(wanted, list | tuple):
                return (list if isinstance(wanted, list) else tuple)(map(build, wanted))
            rows = self._adopted(_rows(self.info, wanted, fields, shuffled, config))
            if finish:
                rows = rows.map(functools.partial(finished, finish))
            if size == -1:
                return next(iter(rows.padded_batch(len(rows))))
            rows = rows.repeat() if config.repeat_filenames else rows
            rows = rows.padded_batch(size) if size else rows
            return rows if config.options is None else rows.with_options(config.options)

        return build({key: key for key in self.info.splits} if split is None else split)

    def _adopted(self, rows: Dataset) -> Any:
        return rows

    def _supervised_keys(self, fields: Any) -> Any:
        if not (keys := self.info.supervised_keys):
            raise ValueError(
                f"as_supervised needs supervised keys, and {self.name} has none; leave it out, and "
                f"pick from {checks.brief(list(fields))} in a map"
            )
        if lost := [key for key in nest.flatten(keys)[0] if key not in fields]:
            raise ValueError(f"as_supervised needs the feature {lost[0]!r}; add it to decoders")
        return keys

    def __repr__(self) -> str:
        return f"<tfds builder of {self.info.full_name}>"


def _checked_config(config: Any) -> ReadConfig:
    if not isinstance(config, ReadConfig | None):
        raise TypeError(f"read_config must be a tfds.ReadConfig, got {checks.brief(config)}")
    return config.replace() if config else ReadConfig()  # A field may have been assigned since.


def _rows(
    info: DatasetInfo, split: Any, fields: Any, shuffled: bool, config: ReadConfig
) -> Dataset:
    slices = [
        file_slice
        for file_slice in info.splits[checks.text("split", split)]._slices
        if file_slice.rows
    ]
    if not slices:
        raise ValueError(f"split {checks.brief(split)} has no rows")
    if config.input_context:
        slices = _share(slices, config.input_context)
    with opening_once():
        if lost := missing([file_slice.path for file_slice in slices]):
            raise FileNotFoundError(
                f"{lost} is missing; copy the folder again, or prepare it again"
            )
        numbers = Dataset(slice_numbers(slices))
    if shuffled and len(slices) > 1:
        again = config.shuffle_reshuffle_each_iteration is not False
        numbers = numbers.shuffle(len(slices), config.shuffle_seed, again, name="shuffle_files")
    cycle = config.interleave_cycle_length
    if cycle is None or cycle < 0:
        cycle = 1 if info.disable_shuffling else CYCLE_LENGTH
    block, format = config.interleave_block_length or 1, _format(info, slices[0].path)
    records = ReadShards(numbers._plan, format, slices, cycle, block, config.add_tfds_id)
    return Dataset(decoded(records, fields, info.data_dir))


def _share(slices: list[FileSlice], context: Any) -> list[FileSlice]:
    count = checks.integer("input_context.num_input_pipelines", context.num_input_pipelines, 1)
    number = checks.integer(
        "input_context.input_pipeline_id", context.input_pipeline_id, 0, count - 1
    )
    if count > len(slices):
        raise ValueError(
            f"input_context has {count} pipelines for {len(slices)} files; use even_splits"
        )
    return slices[number::count]


def _format(info: DatasetInfo, first_path: str) -> Format:
    match info.file_format:
        case "tfrecord":
            return TFRecord("")
        case "array_record":
            return ArrayRecord()
        case "parquet":
            return Parquet(ColumnChoice.checked(["data"], None), [first_path].__iter__)
    raise DataError(
        f"{info.data_dir} has the file format {checks.brief(info.file_format)}; prepare it again "
        "with file_format='tfrecord', 'array_record' or 'parquet'"
    )
