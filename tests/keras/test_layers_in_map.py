import keras
import pytest

from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("error")

LAYERS = [keras.layers.Rescaling(2.0), keras.layers.RandomFlip()]


def augment(images):
    for layer in LAYERS:
        images = layer(images)
    return images


def test_a_random_keras_layer_in_map_warns_and_names_ours():
    model = keras.Sequential(LAYERS)
    for function in LAYERS[1], lambda x: model(x, training=True), lambda x: augment(x):
        with pytest.warns(UserWarning, match=r"hr\.layers\.RandomFlip") as caught:
            Dataset.range(3).map(function)
        assert len(caught) == 1


def test_other_layers_are_quiet():
    scale = LAYERS[0]
    assert len(Dataset.range(3).map(lambda x: scale(x))) == 3
