"""Runs whose checkpoints are stored. Never change or remove one.

Each returns the rows that it trained on and its final weight. It works in the current folder.
"""

import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from golden.released import records
from golden.released.records import FOLDER

import headrace as hr

CHECKPOINTS, CHECKPOINT = FOLDER / "checkpoints", "checkpoint-8"
SAVED_AFTER, STEPS = 8, 15


def _rows(count):
    return hr.Dataset.range(count).shuffle(count, seed=1).map(lambda n: {"ids": n})


# "epochs" is saved in its second epoch. "partitions" ends within its first pass.
BATCHES = {
    "epochs": lambda: _rows(24).batch(4),
    "partitions": lambda: _rows(64).repeat().batch(4).shard_batches(1, 0, partitions=2),
}


def _model(base):
    import torch

    class Model(base):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []

        def forward(self, ids):
            self.seen.append(ids.tolist())
            return {"loss": (self.weight - ids.float().mean()).square().sum()}

        def training_step(self, batch, index):
            return self(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    return Model()


@contextlib.contextmanager
def _own_accelerate_state():
    from accelerate.state import AcceleratorState, GradientState

    environment = dict(os.environ)
    try:
        yield
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]


@_own_accelerate_state()
def trainer(batches, resume):
    import torch
    import transformers

    arguments = transformers.TrainingArguments(
        ".",
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        max_steps=STEPS,
        save_steps=SAVED_AFTER,
        learning_rate=0.1,
    )
    model = _model(torch.nn.Module)
    run = hr.huggingface.Trainer(model, arguments, train_dataset=batches)
    run.train(resume_from_checkpoint=CHECKPOINT if resume else None)
    Path(CHECKPOINT, "training_args.bin").unlink(missing_ok=True)  # Resuming does not read it.
    return model.seen, model.weight.item()


@_own_accelerate_state()
def accelerate(batches, resume):
    import torch
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), _model(torch.nn.Module)
    model, optimizer = accelerator.prepare(model, model.configure_optimizers())
    loader = hr.accelerate.prepare(batches, accelerator)
    if resume:
        accelerator.load_state(CHECKPOINT)
    endless = (batch for _ in itertools.count() for batch in loader)
    for step, batch in zip(range(SAVED_AFTER * resume + 1, STEPS + 1), endless, strict=False):
        optimizer.zero_grad()
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
        if step == SAVED_AFTER:
            accelerator.save_state(CHECKPOINT)
    return model.seen, model.weight.item()


def lightning(batches, resume):
    from lightning import Callback, LightningModule, Trainer

    path, model = f"{CHECKPOINT}/last.ckpt", _model(LightningModule)

    class Saver(Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == SAVED_AFTER:
                trainer.save_checkpoint(path)

    Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[Saver(), hr.lightning.RankStates()],
        max_steps=STEPS,
    ).fit(model, batches.to_torch(), ckpt_path=path if resume else None)
    return model.seen, model.weight.item()


def orbax(batches, resume):
    import orbax.checkpoint as ocp

    weights, seen = {"weight": np.zeros(1)}, []
    endless = batches if batches.cardinality() == hr.INFINITE_CARDINALITY else batches.repeat()
    with iter(endless) as iterator, ocp.CheckpointManager(os.path.abspath(CHECKPOINT)) as manager:
        if resume:
            state, data = ocp.args.StandardRestore(weights), hr.orbax.IteratorRestore(iterator)
            items = ocp.args.Composite(state=state, data=data)
            weights = manager.restore(SAVED_AFTER, args=items).state
        for batch in itertools.islice(iterator, STEPS - iterator.position):
            seen.append(batch["ids"].tolist())
            weights = {"weight": 0.5 * weights["weight"] + batch["ids"].mean()}
            if iterator.position == SAVED_AFTER:
                state, data = ocp.args.StandardSave(weights), hr.orbax.IteratorSave(iterator)
                manager.save(SAVED_AFTER, args=ocp.args.Composite(state=state, data=data))
    return seen, weights["weight"].item()


RUNS = {
    f"{run.__name__}-{kind}": (run, batches)
    for run in (trainer, accelerate, lightning, orbax)
    for kind, batches in BATCHES.items()
}
# Version 0.2 stores these two in another layout.
RUNS |= {f"{name}-0.2": RUNS[name] for name in ("trainer-partitions", "accelerate-partitions")}


def _record(name):
    run, batches = RUNS[name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rows, weight = run(batches(), resume=False)
        assert not (CHECKPOINTS / f"{name}.zip").exists()
        shutil.make_archive(CHECKPOINTS / name, "zip", CHECKPOINT)
    return {"rows": rows, "weight": weight}


def store_missing():
    records.add_missing("trainers", RUNS, _record)
