"""Prepares small datasets with the real TFDS, and records what TFDS reads from them.

In the benchmarks' environment: python tests/tfds/make_samples.py

It writes samples.zip beside this file (an ArrayRecord file is mostly padding), and the folder that
examples/keras_tfds.py and docs/tfds.md read. All data is generated here, and nothing is downloaded.
"""

import json
import os
import runpy
import shutil
import tempfile
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True

HERE = Path(__file__).resolve().parent
EXAMPLE_DATA = HERE.parents[1] / "examples" / "tensorflow_datasets"
plain = runpy.run_path(HERE.parent / "support" / "recorded.py")["plain"]
F = tfds.features

SPLITS = [
    *("train", "test", "all", "train[:80%]", "train[80%:]", "train[-10%:]", "train[12.5%:33.3%]"),
    *("train[7:123]", "train[-5:]", "train[:-1_00]", "train[1shard]", "train[:2shard]"),
    *("train[-2shard:]", "train[1shard:-1shard]", "test[:50%]", "test[10:50%]"),
    *("train[:25%]+test", "test[3:] + train[:3]+test"),
]


def numbers(train):
    rows = {"train": range(train), "test": range(1000, 1025)}
    return {"id": np.int64}, {name: [{"id": n} for n in ids] for name, ids in rows.items()}


def every_kind(*only):
    features = {
        "image": F.Image(encoding_format="png"),
        "grey": F.Image(shape=(2, 3, 1)),
        "deep": F.Image(shape=(None, None, 1), dtype=np.uint16),
        "depth": F.Image(shape=(None, None, 1), dtype=np.float32),
        "photo": F.Image(shape=(18, 20, 3), encoding_format="jpeg"),
        "mask": F.LabeledImage(labels=["sky", "sea"], shape=(2, 2, 1)),
        "video": F.Video(shape=(None, 2, 2, 3)),
        "label": F.ClassLabel(names=["cat", "dog", "émeu"]),
        "unnamed": F.ClassLabel(num_classes=4),
        "text": F.Text(),
        "blob": np.str_,
        "flag": np.bool_,
        "huge": np.uint64,
        "scalar": F.Scalar(np.float64),
        "maybe": F.Tensor(shape=(2,), dtype=np.int32, optional=True),
        "matrix": F.Tensor(shape=(2, 3), dtype=np.float16),
        "rows": F.Tensor(shape=(None, 2), dtype=np.uint8),
        "columns": F.Tensor(shape=(2, None), dtype=np.int16),
        "words": F.Tensor(shape=(2,), dtype=np.str_),
        "raw": F.Tensor(shape=(None, 2), dtype=np.float64, encoding="bytes"),
        "bits": F.Tensor(shape=(3,), dtype=np.bool_, encoding="bytes"),
        "zipped": F.Tensor(shape=(None, None, 2), dtype=np.int32, encoding="zlib"),
        "audio": F.Audio(sample_rate=8000),
        "box": F.BBoxFeature(),
        "objects": F.Sequence({"box": F.BBoxFeature(), "kind": F.ClassLabel(names=["a", "b"])}),
        "pair": F.Sequence(F.Text(), length=2),
        "frames": F.Sequence(F.Image(shape=(2, 2, 1))),
        "pieces": F.Sequence(F.Tensor(shape=(2,), dtype=np.int8, encoding="zlib")),
        "grids": F.Sequence(F.Tensor(shape=(None, None), dtype=np.int32, encoding="bytes")),
        "nested": F.Sequence(F.Sequence(np.int32)),
        "deeper": F.Sequence(F.Sequence(F.Sequence(F.Text()))),
        "points": F.Sequence({"xy": F.Sequence(F.Tensor(shape=(2,), dtype=np.float32))}),
        "meta": {
            "inner": {"tag": F.ClassLabel(names=["x", "y"])},
            "a/b": F.ClassLabel(names=["p", "q"]),
        },
        "translation": F.Translation(["en", "de"]),
        "translations": F.TranslationVariableLanguages(["en", "fr"]),
    }
    rng = np.random.default_rng(0)

    def some(dtype, *shape):
        return rng.uniform(0, 60000 if dtype is np.uint16 else 120, shape).astype(dtype)

    def row(n):
        return {
            "image": some(np.uint8, n + 1, 2, 3),
            "grey": some(np.uint8, 2, 3, 1),
            "deep": some(np.uint16, 2, n + 1, 1),
            "depth": some(np.float32, n + 1, 2, 1),
            "photo": some(np.uint8, 18, 20, 3),
            "mask": some(np.uint8, 2, 2, 1) % 2,
            "video": some(np.uint8, n + 1, 2, 2, 3),
            "label": n % 3,
            "unnamed": n - 1,
            "text": "naïve 猫 " * n,
            "blob": b"ab" * n,
            "flag": n % 2 == 1,
            "huge": np.uint64(2**64 - 1 - n),
            "scalar": n / 3,
            "maybe": [n, n] if n % 2 else None,
            "matrix": some(np.float16, 2, 3),
            "rows": some(np.uint8, n, 2),
            "columns": some(np.int16, 2, n + 1),
            "words": ["one", "two" * n],
            "raw": some(np.float64, n, 2),
            "bits": some(np.uint8, 3) > 60,
            "zipped": some(np.int32, n + 1, 3 - n, 2),
            "audio": some(np.int64, 3 * n),
            "box": F.BBox(0.0, 0.1 * n, 0.5, 1.0),
            "objects": [{"box": F.BBox(0.1 * i, 0.0, 1.0, 1.0), "kind": i % 2} for i in range(n)],
            "pair": ["left", "é" * n],
            "frames": list(some(np.uint8, n, 2, 2, 1)),
            "pieces": list(some(np.int8, n, 2)),
            "grids": list(some(np.int32, n + 1, 2, n + 1)),
            "nested": [list(range(i)) for i in range(n)],
            "deeper": [[["w"] * j for j in range(i + 1)] for i in range(n)],
            "points": [{"xy": list(some(np.float32, i + 1, 2))} for i in range(n)],
            "meta": {"inner": {"tag": n % 2}, "a/b": "q"},
            "translation": {"en": f"cat {n}", "de": f"Kätzchen {n}"},
            "translations": {"en": "the cat", "fr": ["le chat", "la chatte"][: n % 2 + 1]},
        }

    def chosen(parts):
        return {key: parts[key] for key in only or parts}

    return chosen(features), {"train": [chosen(row(n)) for n in range(4)]}


def stripes():
    """Grey pictures of 12 x 12 pixels, with stripes in one of three directions."""
    names, rng = ["across", "down", "slanting"], np.random.default_rng(0)
    y, x = np.indices((12, 12, 1))[:2]

    def row(n):
        along = [y, x, x + y][n % 3] + rng.integers(6)
        dark, light = rng.integers(0, 90), rng.integers(160, 256)
        pixels = np.where(along // rng.integers(2, 4) % 2, dark, light).astype(np.uint8)
        return {"image": pixels, "label": n % 3}

    features = {"image": F.Image(shape=(12, 12, 1)), "label": F.ClassLabel(names=names)}
    return features, {"train": list(map(row, range(150))), "test": list(map(row, range(30)))}


def pushes():
    """Robot episodes as RLDS lays them out: an arm moves a bright column across the picture."""
    step = {
        "observation": {"image": F.Image(shape=(8, 8, 3))},
        "action": F.Tensor(shape=(2,), dtype=np.float32),
        "language_instruction": F.Text(),
        "is_last": np.bool_,
    }

    def one(n, count):
        pixels = np.zeros((8, 8, 3), np.uint8)
        pixels[:, n] = 255
        return {
            "observation": {"image": pixels},
            "action": np.float32([n / count, 0]),
            "language_instruction": "push right",
            "is_last": n == count - 1,
        }

    rows = [{"steps": [one(n, count) for n in range(count)]} for count in (5, 8, 6)]
    return {"steps": F.Dataset(step)}, {"train": rows}


def prepare(
    data_dir, title, content, version="1.0.0", configs=(), format="tfrecord", shards=1, **info
):
    features, splits = content

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = title
        VERSION = tfds.core.Version(version)
        BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in configs)

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(features), **info)

        def _split_generators(self, manager):
            return {name: self._generate_examples(rows) for name, rows in splits.items()}

        def _generate_examples(self, rows):
            return enumerate(rows)

    for config in configs or [None]:
        builder = Builder(data_dir=data_dir, config=config, file_format=format)
        options = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
        builder.download_and_prepare(download_config=options)
    return builder


def ids(builder, split):
    if builder.info.file_format.value == "array_record":  # TFDS reads it only by position.
        return [int(row["id"]) for row in builder.as_data_source(split=split)]
    return [int(row["id"]) for row in builder.as_dataset(split=split)]


def main():
    with tempfile.TemporaryDirectory() as folder:
        prepare(folder, "counted", numbers(3), "1.9.0", ["small", "other"])
        prepare(folder, "counted", numbers(5), "1.10.0", ["small", "other"])
        numbered = [
            prepare(folder, "many_shards", numbers(583), shards=18),
            prepare(folder, "in_order", numbers(130), shards=3, disable_shuffling=True),
            prepare(folder, "in_parquet", numbers(130), format="parquet", shards=3),
            prepare(folder, "in_array_record", numbers(130), format="array_record", shards=3),
        ]
        keys = ({"picture": "grey", "both": ("text", "flag")}, "label")
        kinds = prepare(folder, "every_kind", every_kind(), supervised_keys=keys)
        padded = prepare(folder, "padded", every_kind("image", "text", "label", "objects"))
        recorded = {
            "version": tfds.__version__,
            "ids": {b.name: {split: ids(b, split) for split in SPLITS} for b in numbered},
            "rows": plain(list(kinds.as_dataset(split="train"))),
            "supervised": plain(list(kinds.as_dataset(split="train", as_supervised=True))),
            "batches": plain(list(padded.as_dataset(split="train", batch_size=3))),
            "whole": plain(padded.as_dataset(split="train", batch_size=-1)),
        }
        Path(folder, "recorded.json").write_text(json.dumps(recorded))
        shutil.rmtree(Path(folder, "downloads"), ignore_errors=True)
        shutil.make_archive(HERE / "samples", "zip", folder)
    shutil.rmtree(EXAMPLE_DATA, ignore_errors=True)
    prepare(EXAMPLE_DATA, "stripes", stripes(), supervised_keys=("image", "label"))
    prepare(EXAMPLE_DATA, "pushes", pushes())
    shutil.rmtree(EXAMPLE_DATA / "downloads", ignore_errors=True)


if __name__ == "__main__":
    main()
