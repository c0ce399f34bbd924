"""A small training run with every kind of state. As a program, it kills that run and resumes it."""

import importlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path

import keras
import numpy as np

import headrace as hr

EPOCHS, BATCHES = 3, 5


class At(keras.callbacks.Callback):
    """Calls `action` after a step, and counts the steps."""

    def __init__(self, place, action):
        super().__init__()
        self.place, self.action, self.steps = place, action, 0

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        if (self.epoch, batch) == self.place:
            self.action(self.model)


def new_model(seed, units=3, **options):
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((2,)),
            layers.Dense(units),
            layers.Dropout(0.3),
            layers.Dropout(0.3, seed=1),
            layers.Dense(1),
        ]
    )
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"], **options)
    return model


def new_rows():
    x = np.random.default_rng(0).normal(size=(4 * BATCHES, 2)).astype("float32")
    rows = hr.Dataset.from_tensor_slices((x, x.sum(axis=1)))
    return rows.filter(lambda x, y: True).shuffle(8, seed=3)  # Of unknown length.


def train(model, callbacks, *, shape=lambda batches: batches, epochs=EPOCHS, **options):
    rows = new_rows()
    history = model.fit(
        shape(rows.batch(4)).prefetch(2).to_keras(),
        validation_data=rows.batch(4).take(1).to_keras(),  # It shares the shuffle's epochs.
        epochs=epochs,
        callbacks=[keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2), *callbacks],
        verbose=0,
        **options,
    ).history
    variables = [*model.variables, *model.optimizer.variables]
    return {
        "variables": [np.asarray(variable.numpy()).tobytes().hex() for variable in variables],
        "iterations": int(model.optimizer.iterations.numpy()),
        "logs": {name: values[-1] for name, values in history.items()},
    }


def run_in_child(seed, directory, kill_at):
    """Forked before the back end starts, so each run is a new process without a slow import."""
    child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        killer = At(kill_at, lambda _: os.kill(os.getpid(), signal.SIGKILL))
        result = train(new_model(seed), [hr.keras.ExactResume(directory, save_freq=1), killer])
        (directory / "result.json").write_text(json.dumps({**result, "steps": killer.steps}))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    importlib.import_module("headrace.keras")
    if keras.backend.backend() == "torch":
        importlib.import_module("torch._dynamo")  # Or each child would, for seconds.

    kills = [(0, 2), (1, BATCHES - 1), None]
    print([run_in_child(seed, Path(sys.argv[1]), place) for seed, place in enumerate(kills)])
