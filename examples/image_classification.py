"""Classify a folder of images in Keras, with augmentation and without TensorFlow.

    KERAS_BACKEND=jax python examples/image_classification.py shapes

FOLDER/images has a subfolder for each class. If there is none, pictures of shapes are drawn there.
"""

import argparse
from pathlib import Path

import keras
from image_data import write_shapes

import headrace as hr

SIZE = (32, 32)


def train(folder: Path, epochs: int = 3) -> float:
    """Return the accuracy on the held-out images."""
    keras.utils.set_random_seed(0)
    training, validation = hr.image_dataset_from_directory(
        folder, image_size=SIZE, batch_size=16, validation_split=0.2, subset="both", seed=0
    )
    classes = len(training.class_names)
    augment = hr.layers.Pipeline(
        [
            hr.layers.RandomFlip("horizontal"),
            hr.layers.RandomRotation(0.05),
            hr.layers.RandomZoom(0.1),
            hr.layers.RandomContrast((0.2, 0.2)),
        ]
    )
    training = training.random_map(
        lambda images, labels, rng: (augment(images, rng), labels),
        seed=0,
        num_parallel_calls=hr.AUTOTUNE,
    ).prefetch(hr.AUTOTUNE)

    model = keras.Sequential(
        [
            keras.Input((*SIZE, 3)),
            keras.layers.Rescaling(1 / 127.5, -1),
            keras.layers.Conv2D(16, 5, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 5, strides=2, activation="relu"),
            keras.layers.GlobalMaxPooling2D(),
            keras.layers.Dense(classes, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(training.to_keras(), epochs=epochs, verbose=2)
    _, accuracy = model.evaluate(validation.to_keras(), verbose=0)
    return float(accuracy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a classifier on FOLDER/images.")
    parser.add_argument("folder", type=Path)
    print(f"Validation accuracy {train(write_shapes(parser.parse_args().folder) / 'images'):.1%}")
