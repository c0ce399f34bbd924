"""Stored Keras models and checkpoints must keep working. Fix the code, never the files."""

import shutil

import keras
import numpy as np
from golden.trained import EPOCHS, FOLDER, STOP_AT, Steps, predictions, train

import headrace as hr
import headrace.keras  # It registers the layer.

EXPECTED = np.load(FOLDER / "predictions.npy")


def test_a_stored_model_predicts_the_same():
    model = keras.models.load_model(FOLDER / "model.keras")
    np.testing.assert_allclose(predictions(model), EXPECTED, atol=1e-5)


def test_a_stored_checkpoint_finishes_its_run(tmp_path):
    shutil.copy(FOLDER / "checkpoint.zip", tmp_path)
    steps = Steps()
    model = train(99, hr.keras.ExactResume(tmp_path), steps)
    assert steps.count == 5 * EPOCHS - (STOP_AT - 1)
    np.testing.assert_allclose(predictions(model), EXPECTED, atol=1e-4)
