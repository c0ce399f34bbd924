"""Evaluate a Keras model on a CSV of a label and 300 numeric columns, as tf.data code does.

    KERAS_BACKEND=jax python examples/keras_wide_csv.py

The file is made up on the spot. The shuffle buffer takes memory only as rows arrive, so an absurd
size simply means a full shuffle.
"""

import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

import headrace as hr

NAMES = [f"x{number}" for number in range(300)]


def write_csv(path: Path, rows: int = 200) -> None:
    numbers = np.random.default_rng(0).normal(size=(rows, len(NAMES)))
    table = np.column_stack([numbers.sum(axis=1) > 0, numbers])
    formats = ["%d"] + ["%.4f"] * len(NAMES)
    np.savetxt(path, table, formats, ",", header=",".join(["label", *NAMES]), comments="")


class PackNumericFeatures:
    """Replaces the named columns by one feature, "numeric"."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def __call__(self, features: dict[str, Any], labels: Any) -> tuple[dict[str, Any], Any]:
        columns = [features.pop(name) for name in self.names]
        features["numeric"] = np.stack(columns, axis=-1).astype(np.float32)
        return features, labels


def evaluate(path: Path) -> tuple[keras.Model, dict[str, float]]:
    batches = hr.make_csv_dataset(
        str(path), batch_size=1, label_name="label", num_epochs=1, shuffle_buffer_size=2 * 10**17
    ).map(PackNumericFeatures(NAMES))
    columns = [hr.feature_column.numeric_column("numeric", shape=[len(NAMES)])]
    model = keras.Sequential([hr.keras.DenseFeatures(columns), keras.layers.Dense(1)])
    model.compile(
        optimizer="adam",
        loss=keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[keras.metrics.BinaryAccuracy(threshold=0)],
    )
    return model, model.evaluate(batches.to_keras(), verbose=0, return_dict=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "wide.csv")
        write_csv(path)
        _, scores = evaluate(path)
    print(f"Untrained: loss {scores['loss']:.3f}, accuracy {scores['binary_accuracy']:.1%}")


if __name__ == "__main__":
    main()
