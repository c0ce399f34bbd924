"""Checks of Keras's TensorFlow back end, for an environment that has TensorFlow but no pytest."""

import contextlib
import sys

import keras
import numpy as np
import tensorflow as tf

import headrace as hr
from support.keras_training import At, new_model, new_rows, train


class Crash(Exception):
    pass


def crash(model):
    raise Crash


def check_it_trains_as_on_the_same_batches(per_execution):
    batches = new_rows().batch(3)  # Of unknown length, with a short last one.
    model = new_model(0, steps_per_execution=per_execution)
    model.fit(batches.to_keras(), epochs=2, verbose=0)
    twin = new_model(0)
    for epoch in range(2):
        for x, y in batches.iterator(epoch=epoch):
            twin.train_on_batch(x, y)
    for got, want in zip(model.get_weights(), twin.get_weights(), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)

    x, y = map(np.concatenate, zip(*batches.iterator(epoch=2), strict=True))
    outputs = model.predict(batches.to_keras(), verbose=0)
    np.testing.assert_allclose(outputs, model(x), atol=1e-5)
    _, error = model.evaluate(batches.to_keras(), verbose=0)
    np.testing.assert_allclose(error, np.abs(outputs[:, 0] - y).mean(), rtol=1e-5)


def check_it_resumes(folder):
    unbroken = train(new_model(0), [])
    with contextlib.suppress(Crash):
        train(new_model(0), [hr.keras.ExactResume(folder, 1), At((1, 2), crash)])
    counter = At(None, None)
    assert train(new_model(1), [hr.keras.ExactResume(folder, 1), counter]) == unbroken
    assert counter.steps == 8


def check_text_and_large_ids_reach_the_model():
    words, ids = keras.Input((), dtype="string"), keras.Input((), dtype="int64")
    outputs = [
        keras.layers.StringLookup(vocabulary=["a", "é"])(words),
        keras.layers.IntegerLookup(vocabulary=[5, 2**40 + 5])(ids),
    ]
    rows = (np.array(["é", "a", "?"]), np.array([2**40 + 5, 5, 6], ">i8"))
    data = hr.Dataset.from_tensor_slices((rows,)).batch(2).to_keras()
    got = keras.Model((words, ids), outputs).predict(data, verbose=0)
    assert [part.tolist() for part in got] == [[2, 1, 0]] * 2


def check_several_replicas_are_refused():
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = new_model(0)
    with np.testing.assert_raises_regex(ValueError, "strategy of several replicas"):
        model.fit(new_rows().batch(4).to_keras(), verbose=0)


if __name__ == "__main__":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    check_it_trains_as_on_the_same_batches(1)
    check_it_trains_as_on_the_same_batches(2)
    check_it_resumes(sys.argv[1])
    check_text_and_large_ids_reach_the_model()
    check_several_replicas_are_refused()
