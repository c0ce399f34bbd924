"""Classify text files in Keras, without TensorFlow.

    KERAS_BACKEND=jax python examples/keras_text_classification.py [FOLDER]

FOLDER has a subfolder of .txt files for each class. Without one, a few reviews are made up.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
from sample_folders import write_reviews

import headrace as hr


def without_line_breaks(texts: Any) -> Any:
    texts = np.strings.replace(np.strings.lower(texts), "<br />", " ")
    for mark in '.,!?"':
        texts = np.strings.replace(texts, mark, "")
    return texts


def train(folder: Path) -> float:
    """Return the accuracy on the held-out files."""
    keras.utils.set_random_seed(0)
    training, validation = hr.text_dataset_from_directory(
        folder, validation_split=0.2, subset="both", seed=0
    )
    vectorize = hr.layers.TextVectorization(
        max_tokens=10_000, standardize=without_line_breaks, output_sequence_length=250
    )
    vectorize.adapt(training)

    def prepared(texts: hr.Dataset) -> Any:
        return texts.map(lambda x, y: (vectorize(x), y)).prefetch(hr.AUTOTUNE).to_keras()

    model = keras.Sequential(
        [
            keras.layers.Embedding(vectorize.vocabulary_size(), 16, mask_zero=True),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(len(training.class_names), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(prepared(training), epochs=4, verbose=2)
    return float(model.evaluate(prepared(validation), verbose=0)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier of text files.")
    parser.add_argument("folder", type=Path, nargs="?", help="has a subfolder for each class")
    with tempfile.TemporaryDirectory() as scratch:
        folder = parser.parse_args().folder or write_reviews(Path(scratch))
        print(f"Validation accuracy {train(folder):.1%}")


if __name__ == "__main__":
    main()
