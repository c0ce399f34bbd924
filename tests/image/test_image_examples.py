"""The image examples learn, in Keras and without TensorFlow."""

import importlib
import sys
from pathlib import Path

import pytest

import headrace as hr


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    yield importlib.import_module
    assert "tensorflow" not in sys.modules


def test_classification(example, tmp_path):
    folder = example("image_data").write_shapes(tmp_path)
    assert example("image_classification").train(folder / "images") > 0.9


def test_segmentation(example, tmp_path):
    folder = example("image_data").write_shapes(tmp_path)
    assert example("image_segmentation").train(folder) > 0.96  # The background is about 0.83.


def test_a_pipeline_refuses_keras_s_random_layers():
    import keras

    with pytest.raises(TypeError, match="Keras's RandomFlip, whose draws cannot be resumed"):
        hr.layers.Pipeline([keras.layers.RandomFlip()])
