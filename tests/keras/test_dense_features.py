import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from support.column_cases import FEATURES, cases, table

import headrace as hr
from headrace.keras.dense_features import DenseFeatures

fc = hr.feature_column
CASES = cases(fc)
TREES = fc.categorical_column_with_vocabulary_list("word", ["ash", "žluť", b"\xff", "elm"])
COLUMNS = [
    CASES["normalized"],
    CASES["bucketized"],
    CASES["indicator-cross-sparse-first"],
    CASES["clipped-sqrtn-9"],
    fc.embedding_column(TREES, 2, initializer=keras.initializers.RandomNormal(seed=1)),
    fc.embedding_column(fc.categorical_column_with_hash_bucket("tags", 9), 2, trainable=False),
]
ENCODED = fc.encode_features(FEATURES, COLUMNS)
LABELS = np.linspace(0, 1, 30, dtype=np.float32)
as_numpy = keras.ops.convert_to_numpy


def sequential():
    return keras.Sequential([DenseFeatures(COLUMNS, name="features"), keras.layers.Dense(1)])


def functional():
    layer = DenseFeatures(COLUMNS, name="features")
    inputs = layer.make_inputs()
    return keras.Model(inputs, keras.layers.Dense(1)(layer(inputs)))


@pytest.mark.parametrize(
    "name",
    [
        *("numeric", "normalized", "bucketized-normalized", "indicator-out-of-range"),
        *("indicator-cross-unknown", "embedding-vocabulary-tags", "embedding-sum-5"),
        *("clipped-mean-9", "clipped-sqrtn-9"),
    ],
)
def test_gives_what_dense_features_gives(name):
    columns = [CASES[name]]
    output = as_numpy(DenseFeatures(columns)(fc.encode_features(FEATURES, columns)))
    tolerance = 2e-6 if name.startswith(("embedding", "clipped")) else 0
    assert output.dtype == np.float32
    np.testing.assert_allclose(output, fc.dense_features(FEATURES, columns), 0, tolerance)


def test_training_and_loading_in_a_new_process(tmp_path):
    for make in (sequential, functional):
        model = make()
        layer = model.get_layer("features")
        before = {name: as_numpy(value).copy() for name, value in layer.embeddings.items()}
        model.compile(keras.optimizers.SGD(0.01), "mse")
        first, second = (model.train_on_batch(ENCODED, LABELS) for _ in range(2))
        assert second < first
        changed = [k for k, v in layer.embeddings.items() if (as_numpy(v) != before[k]).any()]
        assert changed == ["items_embedding", "word_embedding"]
        matrix = fc.dense_features(FEATURES, COLUMNS, embeddings=layer.embeddings)
        kernel, bias = model.layers[-1].get_weights()
        np.save(tmp_path / f"{make.__name__}.npy", matrix @ kernel + bias)
        model.save(tmp_path / f"{make.__name__}.keras")
    np.savez(tmp_path / "batch.npz", **ENCODED)
    program = """
import keras, numpy as np, headrace.keras
for name in ("sequential", "functional"):
    model = keras.saving.load_model(name + ".keras")
    output = model.predict_on_batch(dict(np.load("batch.npz")))
    np.testing.assert_allclose(output, np.load(name + ".npy"), atol=1e-5)
    trees = model.get_layer("features").feature_columns[-2:]
    column = next(column for column in trees if column.name == "word_embedding")
    ids = headrace.feature_column.encode_features({"word": [b"\\xff", "elm"]}, [column])
    assert ids["word_embedding__encoded"].tolist() == [[2], [3]]
"""
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_raw_numbers_need_no_encoding():
    values = table((6, 300)).astype(np.float64)
    layer = DenseFeatures([fc.numeric_column("numeric", shape=[300])])
    model = keras.Sequential([layer, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    rows = hr.Dataset.from_tensor_slices(({"numeric": values}, LABELS[:6]))
    loss = model.evaluate(rows.batch(3).to_keras(), verbose=0)
    kernel, bias = model.get_weights()
    assert loss == pytest.approx(np.mean(((values @ kernel + bias)[:, 0] - LABELS[:6]) ** 2), 1e-4)


def test_fit_on_a_pipeline_with_text():
    words = ["ash", "elm", "fir", "ash"] * 4
    labels = np.float32([word == "ash" for word in words])
    columns = [fc.embedding_column(TREES, 2, initializer=table)]
    batches = hr.Dataset.from_tensor_slices(({"word": words, "unused": words}, labels)).batch(8)
    model = keras.Sequential([DenseFeatures(columns), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    losses = model.fit(batches.to_keras(feature_columns=columns), epochs=9, verbose=0).history
    assert losses["loss"][-1] < losses["loss"][0]


def test_a_direct_call_ignores_unused_text_and_keeps_large_integers():
    layer = DenseFeatures([fc.numeric_column("n")])
    assert as_numpy(layer({"n": np.array([2**40]), "other": ["x"]})).tolist() == [[2**40]]


def test_a_zero_vector_has_a_finite_gradient_under_max_norm():
    column = fc.embedding_column(TREES, 2, initializer=keras.initializers.Zeros(), max_norm=1)
    model = keras.Sequential([DenseFeatures([column])])
    model.compile(keras.optimizers.SGD(0.5), "mse")
    model.train_on_batch(fc.encode_features({"word": ["elm"]}, [column]), np.ones((1, 2)))
    np.testing.assert_allclose(model.get_weights()[0], [[0, 0]] * 3 + [[0.5, 0.5]])


@keras.saving.register_keras_serializable(package="tests")
def halve(values):
    return values / 2


def test_a_normalizer_is_recovered_or_refused_but_never_skipped():
    def reloaded(function):
        layer = DenseFeatures([fc.numeric_column("n", normalizer_fn=function)])
        return DenseFeatures.from_config(layer.get_config()).feature_columns

    assert fc.dense_features({"n": [3]}, reloaded(halve)).tolist() == [[1.5]]
    with pytest.raises(ValueError, match="'<lambda>' was not saved"):
        fc.encode_features({"n": [3]}, reloaded(lambda x: x / 2))


@pytest.mark.parametrize(
    ("column", "features", "message"),
    [
        (fc.numeric_column("n"), {"m": np.ones(2)}, r"'n' is missing; the input has \['m'\]"),
        (fc.numeric_column("n"), {"n": np.array(["x"])}, "categorical column"),
        (fc.numeric_column("n"), {"n": np.ones((2, 3))}, "has the shape"),
        (fc.numeric_column("n"), np.ones(2), "takes a dict"),
        (CASES["normalized"], {"precise": np.ones(2)}, r"to_keras\(feature_columns="),
        (fc.indicator_column(TREES), {"word": ["ash"]}, r"to_keras\(feature_columns="),
        (fc.indicator_column(TREES), {"word_indicator__encoded": np.ones((1, 1))}, "integer ids"),
    ],
)
def test_errors(column, features, message):
    with pytest.raises((TypeError, ValueError), match=message):
        DenseFeatures([column])(features)


def test_masked_values_are_not_passed_off_as_data():
    with pytest.raises(ValueError, match="masked values"):
        DenseFeatures([fc.numeric_column("n")])({"n": np.ma.masked_equal([1, 999], 999)})


def test_a_huge_table_is_refused():
    with pytest.raises(hr.MemoryBudgetError, match="fewer buckets or dimensions"):
        DenseFeatures([fc.embedding_column(fc.categorical_column_with_identity("n", 2**30), 2**30)])


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="this is the torch run")
def test_the_torch_back_end():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = {**os.environ, "KERAS_BACKEND": "torch"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
