"""hr.tfds."""

from pathlib import Path

import headrace as hr
from support.contract_rows import Row
from support.tfds_samples import unpack


def load(name, split, **options):
    if not Path("prepared").exists():
        unpack("prepared")
    return hr.tfds.load(name, split=split, data_dir="prepared", **options)


TABLE = [
    Row("tfds.load", 7, lambda: load("many_shards", "train[61:68]")),
    Row("tfds.load/parquet", 4, lambda: load("in_parquet", "test[5:19]", batch_size=4)),
]
