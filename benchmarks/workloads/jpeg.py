"""Photographs in a TFRecord file: shuffled, decoded, cropped at random, resized and batched.

All systems draw crops of 8% to 100% of the area, with ratios from 3/4 to 4/3, and deliver uint8.
They differ in these ways, each of which leaves the peers less to do:

- tf.data and DALI also decode only the crop, but read no further than its last row. headrace walks
  the whole file, and so finds damage anywhere in it.
- tf.data uses its default, the fast and less exact inverse DCT. headrace uses the exact one.
- The peers' fastest forms do not antialias. headrace always does. Both forms are measured.
- The DataLoader has the files in memory.

torchvision's published builds do not import beside a CPU-only torch, so the DataLoader reaches the
same codec, libjpeg-turbo, through OpenCV.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.peers import DATALOADER, TF_DATA, WORKERS, dataloader_epoch
from benchmarks.photographs import SOURCES, check_images, jpeg_files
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
SIDE = 224
SCALE, RATIO, ATTEMPTS = (0.08, 1.0), (3 / 4, 4 / 3), 10

DALI = "DALI"
ANTIALIASED = "antialiased"
ALIASED = "peer does not antialias"


def write_photographs(path: Path) -> None:
    import headrace as hr

    with hr.io.TFRecordWriter(path) as writer:
        for row, data in enumerate(jpeg_files(ROWS)):
            writer.write(hr.io.serialize_example({"image": data, "label": row}))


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
        sample = check_images(images, ids, SIDE, np.uint8)
        self.brightness.extend(sample[ids % len(SOURCES) == 0, ..., 0].mean(axis=(1, 2)))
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


def record_spans(path: str) -> Iterator[tuple[int, int]]:
    """Where each record starts, and its size with its length and two checksums."""
    content, start = Path(path).read_bytes(), 0
    while start < len(content):
        size = 16 + int.from_bytes(content[start : start + 8], "little")
        yield start, size
        start += size


def dali(data: Photographs, antialias: bool) -> Epoch:
    from nvidia.dali import Pipeline, fn, tfrecord

    def write_index(path: Path) -> None:
        path.write_text("".join(f"{start} {size}\n" for start, size in record_spans(data.path)))

    with Pipeline(BATCH_SIZE, num_threads=WORKERS, device_id=None, seed=0) as pipeline:
        example = fn.readers.tfrecord(
            path=data.path,
            index_path=str(cached_file("photographs.dali-index", write_index)),
            features={
                "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
                "label": tfrecord.FixedLenFeature((), tfrecord.int64, -1),
            },
            random_shuffle=True,
            initial_fill=SHUFFLE_SIZE,
        )
        part = fn.decoders.image_random_crop(
            example["image"],
            random_area=list(SCALE),
            random_aspect_ratio=list(RATIO),
            num_attempts=ATTEMPTS,
        )
        image = fn.resize(part, size=[SIDE, SIDE], antialias=antialias)
        pipeline.set_outputs(image, example["label"])

    def epoch() -> Iterator[Batch]:
        for _ in range(ROWS // BATCH_SIZE):
            images, labels = pipeline.run()
            yield images.as_array(), labels.as_array().ravel()

    return epoch


class CroppedRows:
    def __init__(self, files: list[bytes]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> Batch:
        import cv2

        image = cv2.imdecode(np.frombuffer(self.files[row], np.uint8), cv2.IMREAD_COLOR_RGB)
        height, width = image.shape[:2]
        for _ in range(ATTEMPTS):
            area = height * width * random.uniform(*SCALE)
            ratio = math.exp(random.uniform(*map(math.log, RATIO)))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if rows <= height and columns <= width:
                top, left = random.randint(0, height - rows), random.randint(0, width - columns)
                image = image[top : top + rows, left : left + columns]
                break
        return cv2.resize(image, (SIDE, SIDE)), row


def dataloader(data: Photographs) -> Epoch:
    import cv2

    import headrace as hr

    cv2.setNumThreads(0)  # The workers already fill the cores.
    feature = {"image": hr.io.FixedLenFeature([], bytes)}
    records = hr.TFRecordDataset(data.path)
    files = [hr.io.parse_single_example(record, feature)["image"] for record in records]
    return dataloader_epoch(CroppedRows(files), BATCH_SIZE, workers=WORKERS)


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
        Contender(
            DALI,
            "image_random_crop, antialiased resize",
            whole_epochs(partial(dali, antialias=True)),
            ANTIALIASED,
        ),
        Contender(
            DALI,
            "image_random_crop, plain resize",
            whole_epochs(partial(dali, antialias=False)),
            ALIASED,
        ),
        Contender(DATALOADER, "workers, OpenCV, plain resize", whole_epochs(dataloader), ALIASED),
    ],
    targets=[Speedup(1.5, ANTIALIASED), Speedup(1.5, ALIASED)],
)
