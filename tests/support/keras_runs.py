"""The runs that test_keras_processes.py judges: DataParallel on two processes."""

import importlib
import shutil

import keras
import numpy as np

import headrace as hr
from support.two_ranks import die, join_jax, join_torch, launch, note, report

ROWS, BATCH, EPOCHS = 16, 4, 2
IS_TORCH = keras.backend.backend() == "torch"


def batches():
    x = np.linspace(-1, 1, ROWS, dtype="float32")[:, None]
    rows = hr.Dataset.from_tensor_slices((x, x**2 + 1)).shuffle(ROWS, seed=1)
    return rows.batch(BATCH)


class KillAt(keras.callbacks.Callback):
    def __init__(self, step):
        super().__init__()
        self.steps_left = step

    def on_train_batch_end(self, batch, logs=None):
        note("losses", float(logs["loss"]))
        self.steps_left -= 1
        if self.steps_left == 0:
            die()


def new_model():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5), "mse")
    return model


def train(rank, ranks, folder, kill_at=-1):
    if ranks > 1:
        keras.distribution.set_distribution(keras.distribution.DataParallel())
    model = new_model()
    callbacks = [hr.keras.ExactResume(f"{folder}{rank}", save_freq=1), KillAt(kill_at)]
    model.fit(batches().to_keras(), epochs=EPOCHS, callbacks=callbacks, verbose=0)
    note("weights", [weight.item() for weight in model.get_weights()])
    note("steps", int(model.optimizer.iterations.numpy()))

    note("rows", count_rows(batches()))
    note("rows", count_rows(batches().shard_batches(ranks, rank)))
    own = np.full((ROWS // ranks, 1), rank + 1, "float32")
    undivided = hr.Dataset.from_tensor_slices((own, own)).shard(1, 0)
    note("own rows", count_rows(undivided.batch(BATCH // ranks)))
    if ranks > 1:
        if rank:
            shutil.rmtree(f"{folder}{rank}")
        try:
            model.fit(batches().to_keras(), epochs=EPOCHS + 1, callbacks=callbacks, verbose=0)
        except hr.CheckpointError as error:
            note("apart", str(error))
        if not IS_TORCH:
            importlib.import_module("jax").distributed.shutdown()


def count_rows(data):
    """Every label and every output is positive, so the metric counts the rows of all processes."""
    model = new_model()
    model.compile("sgd", "mse", metrics=[keras.metrics.TruePositives(thresholds=0.0)])
    model.set_weights([np.zeros((1, 1)), np.ones(1) / 2])
    return model.evaluate(data.to_keras(), verbose=0)[1]


if __name__ == "__main__":
    importlib.import_module("headrace.keras")
    if IS_TORCH:
        importlib.import_module("torch._dynamo")  # Or each rank of each run would.
    join = join_torch if IS_TORCH else join_jax
    report(
        {
            "alone": launch(train, "alone", join=join, ranks=1),
            "killed": launch(train, "rank", 6, join=join, killed=True),
            "resumed": launch(train, "rank", join=join),
        }
    )
