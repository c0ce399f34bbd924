"""`tfds.load`."""

import os
from typing import Any

from headrace._core.data import checks, nest
from headrace._core.data.errors import DataError
from headrace._core.formats.array_record import ArrayRecord
from headrace._core.formats.parquet import Parquet
from headrace._core.formats.protocol import Format
from headrace._core.formats.tfrecord import TFRecord
from headrace._core.sources.arrow_schema import ColumnChoice
from headrace.dataset import Dataset
from headrace.tfds.decoding import decoded
from headrace.tfds.fields import fields_of
from headrace.tfds.info import DatasetInfo, find_folder, read_info
from headrace.tfds.shards import CYCLE_LENGTH, ReadShards, piece_numbers


def load(
    name: str,
    *,
    split: Any = None,
    data_dir: str | os.PathLike[str] | None = None,
    as_supervised: bool = False,
    shuffle_files: bool = False,
    with_info: bool = False,
    batch_size: int | None = None,
    seed: int | None = None,
) -> Any:
    """A dataset that TFDS has prepared, with TFDS's rows in TFDS's order. Nothing is downloaded.

    Args:
        name: Such as "mnist", "glue/cola" or "mnist:3.*.*". The highest version that fits is read.
        split: Such as "train", "train[:80%]" or "train+test"; or a list, tuple or dict of those,
            which gives datasets in the same form. None gives a dict of all splits.
        data_dir: A local folder. By default $TFDS_DATA_DIR, or else ~/tensorflow_datasets.
        as_supervised: Give (input, label) in place of a dict, and decode nothing else.
        shuffle_files: Take the files in a new order in each epoch.
        with_info: Return `(datasets, info)`.
        batch_size: Give padded batches. -1 gives a whole split as one batch, not as a dataset.
        seed: For `shuffle_files`.

    Raises:
        FileNotFoundError: The dataset is not prepared. The message says how to prepare it.
    """
    supervised = checks.flag("as_supervised", as_supervised)
    shuffled = checks.flag("shuffle_files", shuffle_files)
    seed = checks.seed("seed", seed)
    with_info = checks.flag("with_info", with_info)
    size = None if batch_size is None else checks.integer("batch_size", batch_size, -1)
    if size == 0:
        raise ValueError("batch_size must be at least 1, or -1 for a whole split; got 0")
    info = read_info(find_folder(name, data_dir))
    fields = fields_of(info.features)
    if supervised:
        if not info.supervised_keys:
            raise ValueError(
                f"as_supervised needs supervised keys, and {name} has none; leave it out, and "
                f"pick from {checks.brief(list(fields))} in a map"
            )
        fields = nest.map_leaves(fields.__getitem__, info.supervised_keys)

    def build(wanted: Any) -> Any:
        if isinstance(wanted, dict):
            return {key: build(item) for key, item in wanted.items()}
        if isinstance(wanted, list | tuple):
            return (list if isinstance(wanted, list) else tuple)(map(build, wanted))
        rows = _rows(info, checks.text("split", wanted), fields, shuffled, seed)
        if size == -1:
            return next(iter(rows.padded_batch(len(rows))))
        return rows.padded_batch(size) if size else rows

    datasets = build({key: key for key in info.splits} if split is None else split)
    return (datasets, info) if with_info else datasets


def _rows(info: DatasetInfo, split: str, fields: Any, shuffled: bool, seed: int | None) -> Dataset:
    pieces = [piece for piece in info.splits[split]._pieces if piece.rows]
    if not pieces:
        raise ValueError(f"split {checks.brief(split)} has no rows")
    if lost := next((piece.path for piece in pieces if not os.path.isfile(piece.path)), None):
        raise FileNotFoundError(f"{lost} is missing; copy the folder again, or prepare it again")
    numbers = Dataset(piece_numbers(pieces))
    if shuffled and len(pieces) > 1:
        numbers = numbers.shuffle(len(pieces), seed, name="shuffle_files")
    cycle = 1 if info.disable_shuffling else CYCLE_LENGTH
    records = ReadShards(numbers._plan, _format(info, pieces[0].path), pieces, cycle)
    return Dataset(decoded(records, fields, info.data_dir))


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
