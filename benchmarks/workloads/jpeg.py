"""Photographs in a TFRecord file: shuffled, decoded, cropped at random, resized and batched.

Both systems draw crops of 8% to 100% of the area, with ratios from 3/4 to 4/3, and deliver uint8.
They differ in three ways, each of which leaves tf.data less to do:

- Both decode only the crop, but it reads no further than the crop's last row. headrace walks the
  whole file, and so finds damage anywhere in it.
- It uses its default, the fast and less exact inverse DCT. headrace uses the exact one.
- Its fastest form does not antialias. headrace always does. Both forms are measured.

Each photograph's blue is replaced by its green plus a tint, which ties any crop to its label.
"""

import importlib.util
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.workload import (
    HEADRACE,
    Contender,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

ROWS = 2_048
SHUFFLE_SIZE = 1_024
BATCH_SIZE = 64
HEIGHT, WIDTH, SIDE = 375, 500, 224
SCALE, RATIO, ATTEMPTS = (0.08, 1.0), (3 / 4, 4 / 3), 10
# scikit-image's samples; its `data` module gives their authors and licences.
PHOTOGRAPHS = ["astronaut.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"]
# A row's number sets the mean of blue less green, a mark that every crop keeps.
TINTS = np.array([-24, -12, 0, 12, 24])

ANTIALIASED = "antialiased"
ALIASED = "peer does not antialias"


def write_photographs(path: Path) -> None:
    from PIL import Image

    import headrace as hr

    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise ImportError("the photographs come from scikit-image; run make bench")
    folder = Path(package.origin).parent / "data"
    sources = [np.asarray(Image.open(folder / name).convert("RGB")) for name in PHOTOGRAPHS]
    rng = np.random.default_rng(0)
    with hr.io.TFRecordWriter(path) as writer:
        for row in range(ROWS):
            source = sources[row % len(sources)]
            top, left = rng.integers(np.subtract(source.shape[:2], (HEIGHT, WIDTH)) + 1)
            pixels = source[top : top + HEIGHT, left : left + WIDTH].copy()
            pixels[..., 1] = pixels[..., 1].clip(24, 231)
            pixels[..., 2] = pixels[..., 1] + TINTS[row % len(TINTS)]
            file = io.BytesIO()
            Image.fromarray(pixels).save(file, "JPEG", quality=90)
            writer.write(hr.io.serialize_example({"image": file.getvalue(), "label": row}))


@dataclass(frozen=True)
class Photographs:
    """The file, and the answer key for batches of it. A label is its row's number."""

    path: str
    rows: int = ROWS
    shuffle_size: int = SHUFFLE_SIZE
    batch_size: int = BATCH_SIZE
    brightness: list[float] = field(default_factory=list)  # Of each crop of the first photograph.

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        images, ids = (np.asarray(part) for part in batch)
        require(images.dtype == np.uint8, f"images are {images.dtype}")
        require(images.shape == (len(ids), SIDE, SIDE, 3), f"images are {images.shape}")
        sample = images[:, ::4, ::4].astype(np.int16)
        tints = (sample[..., 2] - sample[..., 1]).mean(axis=(1, 2))
        require(np.abs(tints - TINTS[ids % len(TINTS)]).max() < 4, "images do not match labels")
        require(sample[..., 0].std(axis=(1, 2)).min() > 0, "an image is blank")
        self.brightness.extend(sample[ids % len(PHOTOGRAPHS) == 0, ..., 0].mean(axis=(1, 2)))
        return ids


def headrace(data: Photographs) -> Epoch:
    import headrace as hr

    features = {
        "image": hr.io.FixedLenFeature([], bytes),
        "label": hr.io.FixedLenFeature([], np.int64),
    }

    def load(record: bytes, rng: np.random.Generator) -> Batch:
        example = hr.io.parse_single_example(record, features)
        return hr.image.decode_random_resized_crop(example["image"], SIDE, rng), example["label"]

    dataset = (
        hr.TFRecordDataset(data.path)
        .shuffle(SHUFFLE_SIZE, seed=0)
        .random_map(load, seed=0, num_parallel_calls=hr.AUTOTUNE)
        .batch(BATCH_SIZE)
        .prefetch(hr.AUTOTUNE)
    )
    return lambda: dataset


def tf_data(data: Photographs, antialias: bool) -> Epoch:
    import tensorflow as tf

    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def load(record: Any) -> Batch:
        example = tf.io.parse_single_example(record, features)
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(example["image"]),
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=RATIO,
            area_range=SCALE,
            max_attempts=ATTEMPTS,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([begin[:2], size[:2]], axis=0)
        part = tf.io.decode_and_crop_jpeg(example["image"], window, channels=3)
        image = tf.image.resize(part, [SIDE, SIDE], antialias=antialias)
        return tf.cast(image, tf.uint8), example["label"]

    dataset = (
        tf.data.TFRecordDataset(data.path)
        .shuffle(SHUFFLE_SIZE, seed=0)
        .map(load, num_parallel_calls=tf.data.AUTOTUNE)
        .batch(BATCH_SIZE)
        .prefetch(tf.data.AUTOTUNE)
    )
    return lambda: dataset


def whole_epochs(build: Callable[[Photographs], Epoch]) -> Callable[[], Measurement]:
    def measure() -> Measurement:
        data = Photographs(str(cached_file("photographs.tfrecord", write_photographs)))
        measurement = measure_epochs(build(data), data)
        # Uncropped, rows of one photograph would be about equally bright.
        require(np.std(data.brightness) > 6, "images were not cropped at random")
        return measurement

    return measure


WORKLOAD = Workload(
    description="2,048 JPEG photographs of 500 x 375 in a TFRecord; shuffle 1,024; "
    "random resized crop to 224; batch 64",
    contenders=[
        Contender(HEADRACE, "decode_random_resized_crop", whole_epochs(headrace)),
        Contender(
            TF_DATA,
            "decode_and_crop_jpeg, antialiased resize",
            whole_epochs(partial(tf_data, antialias=True)),
            ANTIALIASED,
        ),
        Contender(
            TF_DATA,
            "decode_and_crop_jpeg, plain resize",
            whole_epochs(partial(tf_data, antialias=False)),
            ALIASED,
        ),
    ],
    targets=[Speedup(1.1, ANTIALIASED), Speedup(1.1, ALIASED)],
)
