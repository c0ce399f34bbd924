"""Keras's segmentation example: a JPEG and a PNG mask, read from files and resized.

Both systems give float32 images, not antialiased, and uint8 masks. tf.data uses its default, the
fast and less exact inverse DCT; headrace uses the exact one.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.photographs import FILES, HEIGHT, WIDTH, check_images, jpeg_folder
from benchmarks.workload import (
    HEADRACE,
    Contender,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

SIDE, BATCH_SIZE = 160, 32
BITS = 10  # A mask's top rows spell its number, in labels of 1 and 2.

Paths = tuple[list[str], list[str]]


def write_masks(folder: Path) -> None:
    """A ragged blob with a border, like the trimaps of the Oxford pets."""
    from PIL import Image

    folder.mkdir(exist_ok=True)
    down, across = np.ogrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
    radius, angle = np.hypot(down, across), np.arctan2(down, across)
    blob = radius + 0.1 * np.sin(5 * angle) + 0.03 * np.sin(31 * angle)
    for row in range(FILES):
        mask = np.array([1, 3, 2], np.uint8)[np.digitize(blob, [0.4 + row / 4000, 0.7])]
        mask[:8] = np.repeat(1 + (row >> np.arange(BITS)) % 2, WIDTH // BITS)
        Image.fromarray(mask).save(folder / f"{row:04}.png")


class Pairs:
    rows = shuffle_size = FILES
    batch_size = BATCH_SIZE

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        images, masks = (np.asarray(part) for part in batch)
        require(masks.dtype == np.uint8 and masks.shape[1:] == (SIDE, SIDE, 1), "wrong masks")
        require(np.unique(masks).tolist() == [0, 1, 2], "wrong labels")
        step = SIDE // BITS
        ids = masks[:, 0, step // 2 :: step, 0] @ (1 << np.arange(BITS))
        check_images(images, ids, SIDE, np.float32)
        return ids


def headrace(paths: Paths) -> Epoch:
    import headrace as hr

    def load(image_path: str, mask_path: str) -> Batch:
        image = hr.image.decode(hr.io.read_file(image_path), channels=3)
        mask = hr.image.decode(hr.io.read_file(mask_path), channels=1)
        image = hr.image.resize(image, (SIDE, SIDE), antialias=False, dtype=np.float32)
        return image, hr.image.resize(mask, (SIDE, SIDE), "nearest") - 1

    rows = hr.Dataset.from_tensor_slices(paths).shuffle(FILES, seed=0)
    dataset = rows.map(load, hr.AUTOTUNE).batch(BATCH_SIZE).prefetch(hr.AUTOTUNE)
    return lambda: dataset


def tf_data(paths: Paths) -> Epoch:
    import tensorflow as tf

    def load(image_path: Any, mask_path: Any) -> Batch:
        image = tf.io.decode_jpeg(tf.io.read_file(image_path), channels=3)
        mask = tf.io.decode_png(tf.io.read_file(mask_path), channels=1)
        image = tf.image.resize(image, (SIDE, SIDE))
        return image, tf.image.resize(mask, (SIDE, SIDE), "nearest") - 1

    rows = tf.data.Dataset.from_tensor_slices(paths).shuffle(FILES, seed=0)
    dataset = rows.map(load, tf.data.AUTOTUNE).batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)
    return lambda: dataset


def whole_epochs(build: Callable[[Paths], Epoch]) -> Callable[[], Measurement]:
    def measure() -> Measurement:
        folders = jpeg_folder(), cached_file("masks", write_masks)
        images, masks = (sorted(map(str, folder.iterdir())) for folder in folders)
        return measure_epochs(build((images, masks)), Pairs())

    return measure


WORKLOAD = Workload(
    description="1,024 JPEG photographs and PNG masks of 500 x 375, read from files and resized "
    "to 160 x 160; batch 32",
    contenders=[
        Contender(HEADRACE, "hr.image", whole_epochs(headrace)),
        Contender(TF_DATA, "tf.image", whole_epochs(tf_data), TF_DATA),
    ],
    targets=[Speedup(1, TF_DATA)],
)
