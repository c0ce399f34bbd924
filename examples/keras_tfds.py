"""Train a Keras classifier from a folder that TFDS prepared, without TensorFlow or TFDS.

    KERAS_BACKEND=jax python examples/keras_tfds.py
    KERAS_BACKEND=jax python examples/keras_tfds.py mnist ~/tensorflow_datasets

By default it reads a small sample of generated stripes, which lies beside this file.
"""

import argparse
from pathlib import Path

import keras
import numpy as np

import headrace as hr


def normalize(images, labels):
    return images.astype(np.float32) / 127.5 - 1, labels


def train(name: str, data_dir: Path, epochs: int = 6) -> float:
    """Return the accuracy on the test split."""
    keras.utils.set_random_seed(0)
    (training, test), info = hr.tfds.load(
        name, split=["train", "test"], data_dir=data_dir, as_supervised=True, with_info=True
    )
    examples = info.splits["train"].num_examples
    training = training.cache().shuffle(examples, seed=0).batch(30).map(normalize)
    test = test.batch(30).map(normalize)

    model = keras.Sequential(
        [
            keras.Input(info.features["image"].shape),
            keras.layers.Conv2D(32, 5, activation="relu"),
            keras.layers.GlobalMaxPooling2D(),
            keras.layers.Dense(info.features["label"].num_classes, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(training.prefetch(hr.AUTOTUNE).to_keras(), epochs=epochs, verbose=2)
    _, accuracy = model.evaluate(test.to_keras(), verbose=0)
    return float(accuracy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train on a TFDS dataset of labelled images.")
    parser.add_argument("name", nargs="?", default="stripes")
    sample = Path(__file__).with_name("tensorflow_datasets")
    parser.add_argument("data_dir", nargs="?", type=Path, default=sample)
    print(f"Test accuracy {train(**vars(parser.parse_args())):.1%}")
