"""Tell shapes from their background in Keras, from JPEGs and PNG masks, without TensorFlow.

    KERAS_BACKEND=jax python examples/image_segmentation.py shapes

FOLDER/images/CLASS/NAME.jpg has the mask FOLDER/masks/NAME.png, whose labels are 0 and 1. If there
are no images, pictures of shapes are drawn there.
"""

import argparse
from pathlib import Path
from typing import Any

import keras
import numpy as np
from image_data import write_shapes

import headrace as hr

SIDE = 32
RESIZE = hr.layers.Pipeline([hr.layers.Resizing(SIDE, SIDE), hr.layers.Rescaling(1 / 127.5, -1)])
AUGMENT = hr.layers.Pipeline([hr.layers.RandomFlip("horizontal"), hr.layers.RandomRotation(0.2)])


def load(image_path: str, mask_path: str) -> dict[str, Any]:
    image = hr.image.decode(hr.io.read_file(image_path), channels=3)
    mask = hr.image.decode(hr.io.read_file(mask_path), palette_indices=True)
    return RESIZE({"images": image, "segmentation_masks": mask})


def as_pair(batch: dict[str, Any]) -> tuple[Any, Any]:
    return batch["images"], batch["segmentation_masks"].astype(np.int32)


def train(folder: Path, epochs: int = 3) -> float:
    """Return the share of the held-out pixels that get their label."""
    keras.utils.set_random_seed(0)
    images = sorted(folder.glob("images/*/*.jpg"))
    masks = [str(folder / "masks" / f"{image.stem}.png") for image in images]
    paths = hr.Dataset.from_tensor_slices(([str(image) for image in images], masks))
    training, validation = paths.split([0.8, 0.2], seed=0)
    training = (
        training.shuffle(len(images), seed=0)
        .map(load, num_parallel_calls=hr.AUTOTUNE)
        .batch(16)
        .random_map(AUGMENT, seed=0)  # Each mask moves with its image.
        .map(as_pair)
        .prefetch(hr.AUTOTUNE)
    )
    validation = validation.map(load, num_parallel_calls=hr.AUTOTUNE).batch(16).map(as_pair)

    model = keras.Sequential(
        [
            keras.Input((SIDE, SIDE, 3)),
            keras.layers.Conv2D(8, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Conv2DTranspose(8, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Conv2D(2, 3, padding="same", activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(training.to_keras(), epochs=epochs, verbose=2)
    _, accuracy = model.evaluate(validation.to_keras(), verbose=0)
    return float(accuracy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train on FOLDER/images and FOLDER/masks.")
    parser.add_argument("folder", type=Path)
    print(f"Validation accuracy {train(write_shapes(parser.parse_args().folder)):.1%}")
