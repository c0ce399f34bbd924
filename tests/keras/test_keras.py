"""fit, evaluate and predict on to_keras(), and exact resume. The last test repeats all on torch."""

import functools
import gc
import json
import os
import signal
import subprocess
import sys
import warnings

import keras
import numpy as np
import pytest
from keras.src.trainers.epoch_iterator import EpochIterator
from support import keras_training, no_leaked_threads
from support.keras_training import BATCHES, EPOCHS, At, new_model, new_rows, train

import headrace as hr
from examples import keras_penguins, keras_wide_csv

BACKEND = keras.backend.backend()


class Recorder(keras.Model):
    """Trains on nothing, and notes the ids and the weights of each batch."""

    def __init__(self, **options):
        super().__init__()
        self.dense = keras.layers.Dense(1)
        self.notes = notes = Notes()
        self.note = lambda kind, batch: getattr(notes, kind).append(batch)
        self.compile("sgd", "mse", run_eagerly=True, **options)

    def call(self, x):
        return x + 0 * self.dense(keras.ops.cast(x, "float32"))

    def step(self, kind, arguments):
        x, *rest = (keras.ops.convert_to_numpy(part) for part in arguments[-1])
        self.note(kind, x[:, 0].astype(int).tolist())
        if len(rest) == 2:
            self.note("weights", rest[1].tolist())
        logs = {"loss": keras.ops.zeros(())}
        return (logs, arguments[0]) if BACKEND == "jax" else logs

    def train_step(self, *arguments):
        return self.step("trained", arguments)

    def test_step(self, *arguments):
        return self.step("tested", arguments)


class Notes:
    def __init__(self):
        self.trained, self.tested, self.weights = [], [], []


def pairs(count=14, known=True):
    ids = np.arange(count, dtype="float32")[:, None]
    rows = hr.Dataset.from_tensor_slices((ids, ids))
    return (rows if known else rows.filter(lambda x, y: True)).shuffle(count, seed=1).batch(3)


def ids_of(dataset, epochs):
    return [x[:, 0].astype(int).tolist() for e in epochs for x, _ in dataset.iterator(epoch=e)]


def one_batch(element):
    return hr.Dataset.from_tensors(element)


@pytest.mark.parametrize("per_execution", [1, 2])
@pytest.mark.parametrize("known", [True, False])
def test_every_epoch_sees_every_batch_once_in_its_order(known, per_execution):
    training, validation = pairs(known=known), pairs(7, known)
    model, data = Recorder(steps_per_execution=per_execution), training.to_keras()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model.fit(data, epochs=2, validation_data=validation.to_keras(), verbose=0)
        model.fit(data, verbose=2)
        model.evaluate(validation.to_keras(), verbose=0)
    assert model.notes.trained == ids_of(training, range(3))
    assert model.notes.tested == ids_of(validation, range(3))


@pytest.mark.parametrize("per_execution", [1, 2])
def test_predict_keeps_the_order_and_its_probe_uses_no_epoch(per_execution):
    batches, model = pairs(known=False), Recorder(steps_per_execution=per_execution)
    for epoch in range(2):
        got = model.predict(batches.map(lambda x, y: (x, y.astype(str))).to_keras(), verbose=0)
        assert got[:, 0].tolist() == [id for batch in ids_of(batches, [epoch]) for id in batch]


def test_a_later_epoch_may_be_longer_than_the_first():
    rows = pairs().unbatch().take_while(lambda x, y: x[0] != 4).batch(1)
    assert [len(list(rows)) for _ in range(2)] == [12, 11]
    assert [len(ids_of(rows, [epoch])) for epoch in (2, 3)] == [6, 7]
    model = Recorder()
    model.fit(rows.to_keras(), epochs=2, verbose=0)
    assert model.notes.trained == ids_of(rows, [2, 3])


@pytest.mark.parametrize("per_execution", [1, 2])
def test_steps_per_epoch_goes_on_through_an_endless_dataset(per_execution):
    endless, model = pairs().repeat().prefetch(2), Recorder(steps_per_execution=per_execution)
    gc.disable()  # The threads must end with fit, not with a later collection.
    try:
        with no_leaked_threads():
            data = endless.to_keras()
            model.fit(data, epochs=3, steps_per_epoch=3, verbose=0)
            model.evaluate(data, steps=3, verbose=0)
            stop = At((0, 1), lambda model: setattr(model, "stop_training", True))
            Recorder().fit(data, steps_per_epoch=3, callbacks=[stop], verbose=0)
    finally:
        gc.enable()
    assert model.notes.trained == ids_of(endless.take(9), [0])
    assert model.notes.tested == ids_of(endless.take(3), [1])


@pytest.mark.parametrize("known", [True, False])
def test_steps_per_epoch_over_a_finite_dataset(known):
    batches, model = pairs(known=known), Recorder()
    model.fit(batches.to_keras(), epochs=2, steps_per_epoch=5, verbose=0)
    model.fit(batches.to_keras(), epochs=4, steps_per_epoch=3, verbose=0)
    assert model.notes.trained == ids_of(batches, range(4))


X = np.zeros((3, 1), "float32")
CLASSES = np.array([2, 0, 1])


@pytest.mark.parametrize("given_to_fit", [False, True])
@pytest.mark.parametrize(
    ("rest", "want"),
    [
        ((CLASSES,), [4, 0.5, 1]),
        ((CLASSES[:, None].astype("float32"),), [4, 0.5, 1]),
        ((np.eye(3)[CLASSES],), [4, 0.5, 1]),
        ((CLASSES, np.array([1.0, 2, 3])), [4, 1, 3]),
        ((np.eye(3)[CLASSES], np.array([[1.0], [2], [3]])), [[4], [1], [3]]),
    ],
)
def test_class_weights(rest, want, given_to_fit):
    model, batch, weights = Recorder(), one_batch((X, *rest)), {0: 0.5, 2: 4}
    if given_to_fit:
        model.fit(batch.to_keras(), class_weight=weights, verbose=0)
    else:
        model.fit(batch.to_keras(class_weight=weights), verbose=0)
    assert model.notes.weights == [want]


@pytest.mark.parametrize(
    ("element", "class_weight", "message"),
    [
        (({"a": X, "b": np.array(["x", "y", "z"])}, X), None, r"features\['b'\] holds text.*colum"),
        ((X, np.array(["x", "y", "z"])), None, "labels holds text.*map"),
        ((hr.Ragged(np.arange(3), np.array([0, 1, 1, 3])), X), None, "Ragged.*padded_batch"),
        ((hr.Sparse([[0, 0]], [1.0], (3, 1)), X), None, "Sparse.*dense"),
        ((X[0], 1), None, "labels is a scalar.*batch"),
        ((X, X[:2]), None, "labels has 2 rows and features has 3"),
        ((X, X, X, X), None, "tuple of 4"),
        ((CLASSES[:, None] + 2**40, X), None, "1099511627778, which Keras would cut to int32"),
        ((X,), {0: 2}, "needs one array of labels"),
        ((X, X + 0.5), {0: 2}, "whole class numbers"),
        ((X, np.ones((3, 4), int)), {0: 2}, "one-hot"),
    ],
)
def test_a_batch_that_keras_cannot_take_is_refused(element, class_weight, message):
    with pytest.raises(hr.DataError, match=message):
        Recorder().fit(one_batch(element).to_keras(class_weight=class_weight), verbose=0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pairs().to_keras(), {"y": X}, "y cannot be given"),
        (pairs().to_keras(), {"sample_weight": X}, "sample_weight cannot be given"),
        (pairs().to_keras(), {"batch_size": 8}, "batch_size=8 cannot be given"),
        (pairs().to_keras(), {"steps_per_epoch": 0}, "steps_per_epoch must be at least 1"),
        (pairs().to_keras(class_weight={0: 2}), {"class_weight": {0: 2}}, "give it once"),
        (pairs().to_keras(), {"class_weight": {0: -1}}, "none negative"),
        (pairs().to_keras(), {"class_weight": {"a": 1}}, "key of class_weight"),
        (pairs().repeat().to_keras(), {}, "never ends; give steps_per_epoch"),
        (pairs().to_keras(), {"validation_data": pairs().repeat().to_keras()}, "validation_steps"),
        (pairs().take(0).to_keras(), {}, "has no batches"),
    ],
)
def test_arguments_that_keras_would_ignore_are_refused(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Recorder().fit(data, verbose=0, **options)


def test_a_data_error_comes_out_of_fit_and_leaves_no_thread(tmp_path):
    path = tmp_path / "bad.csv"
    path.write_text("1,1\n2,2\n3,oops\n" + "4,4\n" * 50)
    rows = hr.CsvDataset(str(path), [0.0, 0.0]).batch(1).map(lambda x, y: (x[:, None], y))
    model = Recorder()
    with no_leaked_threads(), pytest.raises(hr.DataError, match=r"bad\.csv.*oops") as kept:
        model.fit(rows.prefetch(2).to_keras(), verbose=0)
    assert model.notes.trained == [[1], [2]], kept


def test_batches_may_already_be_on_the_device():
    device = keras.ops.zeros(1)
    batches, model = pairs(), Recorder()
    model.fit(batches.prefetch_to_device(device).to_keras(class_weight={0: 2}), verbose=0)
    assert model.notes.trained == ids_of(batches, [0])
    assert sum(map(sum, model.notes.weights)) == 15


def test_big_endian_arrays_keep_their_values():
    ids, model = np.arange(3)[:, None], Recorder()
    batch = one_batch((ids.astype(">f4"), ids.astype(">i2")))
    model.fit(batch.to_keras(class_weight={1: 2}), verbose=0)
    assert (model.notes.trained, model.notes.weights) == ([[0, 1, 2]], [[1, 2, 1]])
    with pytest.raises(hr.DataError, match="would cut to int32"):
        model.fit(one_batch(((ids + 2**40).astype(">i8"), ids)).to_keras(), verbose=0)


def test_fit_is_recognised_behind_a_constructor_that_keras_may_add(monkeypatch):
    (kind,) = (kind for kind in EpochIterator.__subclasses__() if BACKEND in kind.__module__)
    monkeypatch.setattr(
        kind, "__init__", lambda self, **given: EpochIterator.__init__(self, **given)
    )
    endless, model = pairs().repeat(), Recorder()
    model.fit(endless.to_keras(), epochs=2, steps_per_epoch=2, verbose=0)
    assert model.notes.trained == ids_of(endless.take(4), [0])
    with pytest.raises(RuntimeError, match="made outside fit, evaluate and predict"):
        EpochIterator(endless.to_keras())


def test_a_keras_that_bypasses_the_feed_is_refused():
    with pytest.raises(RuntimeError, match="cannot feed Keras"):
        pairs().to_keras().get_jax_iterator()


# Exact resume


class Crash(Exception):
    pass


def crash(model):
    raise Crash


@functools.cache
def compiled_model(**options):
    model = new_model(0, **options)
    model.optimizer.build(model.trainable_variables)
    return model, [np.array(v.numpy()) for v in [*model.variables, *model.optimizer.variables]]


def untrained_model(**options):
    """Like new_model(0), without compiling its steps again."""
    model, values = compiled_model(**options)
    for variable, value in zip([*model.variables, *model.optimizer.variables], values, strict=True):
        variable.assign(value.copy())
    keras.utils.set_random_seed(0)
    return model


@pytest.fixture(scope="module")
def unbroken():
    return train(untrained_model(), [])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_a_run_killed_twice_ends_like_an_unbroken_one(unbroken, tmp_path):
    command = [sys.executable, keras_training.__file__, tmp_path]
    environment = {  # The second and third runs need not compile again.
        **os.environ,
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=150)
    assert done.stdout.strip() == str([-int(signal.SIGKILL)] * 2 + [0]), done.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert result.pop("steps") == BATCHES + 1
    assert result["iterations"] == EPOCHS * BATCHES
    assert result == unbroken


@pytest.mark.parametrize(
    ("save_freq", "crashes", "compiled", "options"),
    [
        (1, [(0, 0), (1, 0), (2, 2), (2, 4)], {}, {}),
        ("epoch", [(1, 4), (2, 1)], {}, {}),
        (2, [(0, 3), (2, 3)], {"steps_per_execution": 2}, {}),
        (1, [(1, 0), (2, 2)], {}, {"steps_per_epoch": 3, "shape": hr.Dataset.repeat}),
        (1, [(0, 4), (1, 0), (2, 1)], {}, {"steps_per_epoch": BATCHES}),
    ],
)
def test_resuming(save_freq, crashes, compiled, options, tmp_path):
    want = train(untrained_model(**compiled), [], **options)
    model, resume = untrained_model(**compiled), hr.keras.ExactResume(tmp_path, save_freq)
    for place in crashes:
        with pytest.raises(Crash):
            train(model, [resume, At(place, crash)], **options)
        for variable in [*model.variables, *model.optimizer.variables]:
            variable.assign(np.ones(variable.shape, variable.dtype))
        keras.utils.set_random_seed(99)
    assert train(model, [resume], **options) == want


def test_a_stopped_or_finished_run_goes_on_with_more_epochs(unbroken, tmp_path):
    model, resume = untrained_model(), hr.keras.ExactResume(tmp_path)
    train(model, [resume], epochs=1)
    assert train(model, [resume], epochs=1)["iterations"] == BATCHES
    train(model, [resume, At((1, 2), lambda model: setattr(model, "stop_training", True))])
    assert train(model, [resume]) == unbroken
    assert train(model, [], epochs=1)["iterations"] == (EPOCHS + 1) * BATCHES


@pytest.mark.parametrize(("size", "rest"), [(5, [range(6, 11), range(11, 14)]), (9, [])])
def test_resuming_with_another_batch_size(size, rest, tmp_path):
    ids = np.arange(14, dtype="float32")[:, None]
    rows, model = hr.Dataset.from_tensor_slices((ids, ids)), Recorder()
    model(ids)
    drops = not rest  # The epoch that is resumed then has no batch left.

    def fit(size, *others, **options):
        callbacks = [hr.keras.ExactResume(tmp_path, 1, **options), *others]
        batches = rows.batch(size, drop_remainder=drops).to_keras()
        model.notes.trained.clear()
        model.fit(batches, epochs=2, callbacks=callbacks, verbose=0)
        return model.notes.trained

    with pytest.raises(Crash):
        fit(3, At((0, 2), crash))
    with pytest.raises(hr.CheckpointError, match="strict=False goes on"):
        fit(size, strict=True)
    second_epoch = ids_of(rows.batch(size, drop_remainder=drops), [1])
    assert fit(size, strict=False) == [*map(list, rest), *second_epoch]


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path):
    model, resume = untrained_model(), hr.keras.ExactResume(tmp_path)
    train(model, [resume], epochs=1)
    with pytest.raises(hr.CheckpointError, match=r"float32\[2, 3\].*float32\[2, 4\]"):
        train(new_model(0, units=4), [resume])
    with pytest.raises(hr.CheckpointError, match="another pipeline"):
        train(model, [resume], shape=lambda batches: batches.map(lambda *batch: batch))
    with pytest.raises(hr.CheckpointError, match="steps_per_epoch=None"):
        train(model, [resume], steps_per_epoch=2)
    with pytest.raises(TypeError, match="to_keras"):
        model.fit(*next(iter(new_rows().batch(4))), callbacks=[resume], verbose=0)
    path = tmp_path / "checkpoint.zip"
    whole = path.read_bytes()
    for damaged in [b"", whole[:-30], whole[:40] + bytes([whole[40] ^ 1]) + whole[41:]]:
        path.write_bytes(damaged)
        with pytest.raises(hr.CheckpointError, match=r"checkpoint\.zip: it is damaged"):
            train(model, [resume])


@pytest.mark.parametrize("save_freq", [0, "batch", 1.5, None])
def test_save_freq_is_checked(save_freq):
    with pytest.raises((TypeError, ValueError), match="save_freq must be"):
        hr.keras.ExactResume("checkpoints", save_freq)


def test_a_url_is_not_taken_for_a_local_directory():
    with pytest.raises(ValueError, match="directory must be a local folder"):
        hr.keras.ExactResume("memory://bucket/run")


# Examples


def test_the_wide_csv_example_scores_every_row(tmp_path):
    path = tmp_path / "wide.csv"
    keras_wide_csv.write_csv(path, rows=40)
    model, scores = keras_wide_csv.evaluate(path)
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    kernel, bias = model.get_weights()
    logits = (table[:, 1:] @ kernel + bias)[:, 0]
    want = np.mean(np.logaddexp(0, logits) - table[:, 0] * logits)
    assert scores["loss"] == pytest.approx(want, rel=1e-4)


def test_the_penguins_example_learns(tmp_path):
    assert keras_penguins.train(tmp_path) > 0.9


@pytest.mark.parametrize("per_execution", [1, 2])
def test_origins_are_of_the_step_just_taken(per_execution):
    ids = np.arange(12.0)[:, None]
    data = hr.Dataset.from_tensor_slices((ids, ids)).shuffle(12).batch(3).prefetch(2).to_keras()
    model, named = Recorder(steps_per_execution=per_execution), []
    callback = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: named.extend(row for _, row in data.origins())
    )
    assert data.origins() == []
    model.fit(data, epochs=2, shuffle=False, verbose=0, callbacks=[callback])
    assert named == [row for batch in model.notes.trained for row in batch]
    assert data.stats().steps >= 8
    assert hr.profile(data).steps == 4


@pytest.mark.skipif(BACKEND == "torch", reason="this is the run on torch")
def test_all_of_this_on_torch():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = {**os.environ, "KERAS_BACKEND": "torch"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
