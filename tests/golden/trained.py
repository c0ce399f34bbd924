"""The training run behind the stored Keras model and its `ExactResume` checkpoint."""

import contextlib
from pathlib import Path

import keras
import numpy as np

import headrace as hr

FOLDER = Path(__file__).with_name("keras")
EPOCHS, STOP_AT = 3, 7
FEATURES = {"x": np.linspace(-1, 1, 20, dtype="float32"), "word": ["ash", "elm", "oak", "žluť"] * 5}
LABELS = np.cos(np.arange(20, dtype="float32"))

fc = hr.feature_column
COLUMNS = [
    fc.bucketized_column(fc.numeric_column("x"), [-0.5, 0.5]),
    fc.embedding_column(fc.categorical_column_with_vocabulary_list("word", ["ash", "žluť"]), 2),
    fc.indicator_column(fc.categorical_column_with_hash_bucket("word", 3)),
]


class Stopped(Exception):
    pass


class Steps(keras.callbacks.Callback):
    def __init__(self, limit=None):
        super().__init__()
        self.limit, self.count = limit, 0

    def on_train_batch_end(self, batch, logs=None):
        self.count += 1
        if self.count == self.limit:
            raise Stopped


def train(seed, *callbacks):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([hr.keras.DenseFeatures(COLUMNS), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), "mse")
    rows = hr.Dataset.from_tensor_slices((FEATURES, LABELS)).shuffle(8, seed=1)
    batches = rows.batch(4).to_keras(feature_columns=COLUMNS)
    model.fit(batches, epochs=EPOCHS, callbacks=list(callbacks), verbose=0)
    return model


def predictions(model):
    return keras.ops.convert_to_numpy(model(fc.encode_features(FEATURES, COLUMNS)))


def store():
    FOLDER.mkdir()
    with contextlib.suppress(Stopped):
        train(0, hr.keras.ExactResume(FOLDER, save_freq=1), Steps(STOP_AT))
    model = train(0)
    model.save(FOLDER / "model.keras")
    np.save(FOLDER / "predictions.npy", predictions(model))
