"""Lightning resumes from its own checkpoints with the very batches that were left."""

import itertools

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from support import RowError, fail_on

from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("ignore")

EPOCHS = 3


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen = []

    def training_step(self, batch, index):
        self.seen.append(batch.tolist())
        return (self.weight - batch.float().mean()) ** 2

    def validation_step(self, batch, index):
        return None

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(folder, sized, checkpoint=None, callbacks=(), validate=False, read=None, **options):
    rows = Dataset.range(12) if sized else Dataset.range(12).filter(lambda _: True)
    trainer = lightning.Trainer(
        default_root_dir=folder,
        accelerator="cpu",
        max_epochs=EPOCHS,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=bool(callbacks),
        callbacks=list(callbacks),
        **options,
    )
    rows = rows.shuffle(12, seed=0)
    model, loader = Recorder(), (rows.map(read) if read else rows).batch(4).prefetch(2).to_torch()
    validation = Dataset.range(2).batch(2).to_torch() if validate else None
    trainer.fit(model, loader, validation, ckpt_path=checkpoint)
    return model, trainer


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no-length"])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {}], ids=["steps", "epochs"])
@pytest.mark.parametrize(
    "options", [{}, {"limit_train_batches": 2}, {"validate": True}, {"max_steps": 9}], ids=str
)
def test_every_checkpoint_resumes_exactly(tmp_path, sized, when, options):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    unbroken, _ = fit(tmp_path, sized, callbacks=[saver], **options)
    steps = options.get("limit_train_batches", 3)
    assert len(unbroken.seen) == EPOCHS * steps

    for step in range(1, 2 * steps + 1) if when else (steps, 2 * steps):
        resumed, _ = fit(tmp_path, sized, tmp_path / f"step={step}.ckpt", **options)
        assert resumed.seen == unbroken.seen[step:], step
        assert torch.equal(resumed.weight, unbroken.weight)


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no-length"])
@pytest.mark.parametrize(
    ("stop", "options", "first"),
    [(4, {"max_steps": 9}, 4), (3, {"max_steps": 99}, 3), (4, {}, 6)],
    ids=str,
)
def test_a_checkpoint_saved_after_fit_repeats_no_batch(tmp_path, sized, stop, options, first):
    """Lightning takes up a stopped epoch only if it counts steps; otherwise it starts the next."""
    unbroken, _ = fit(tmp_path, sized)
    _, trainer = fit(tmp_path, sized, max_steps=stop)
    trainer.save_checkpoint(tmp_path / "stopped.ckpt")
    resumed, _ = fit(tmp_path, sized, tmp_path / "stopped.ckpt", **options)
    assert resumed.seen == unbroken.seen[first:]


class Failure(Exception):
    pass


class FailsOnce(lightning.Callback):
    def __init__(self, hook, call):
        calls = itertools.count(1)

        def fail(*_):
            if next(calls) == call:
                raise Failure

        setattr(self, hook, fail)


# Each hook's calls that fail: in an epoch's first step, in the middle of one, and in its last.
MOMENTS = {
    "on_before_backward": (1, 4, 5, 6),
    "on_train_batch_start": (5, 6),
    "on_train_batch_end": (4, 5, 6),
    "on_train_epoch_start": (2,),
    "on_validation_batch_end": (2,),
}


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no-length"])
@pytest.mark.parametrize(
    "options", [{"accumulate_grad_batches": 2, "validate": True}, {"max_steps": 9}], ids=str
)
def test_a_checkpoint_saved_on_an_exception_takes_the_unfinished_step_again(
    tmp_path, sized, options
):
    options = options | {"num_sanity_val_steps": 0}
    unbroken, _ = fit(tmp_path, sized, **options)
    for hook, calls in MOMENTS.items():
        for call in calls if "validation" not in hook or "validate" in options else ():
            folder = tmp_path / f"{hook}-{call}"
            callbacks = [FailsOnce(hook, call), OnExceptionCheckpoint(folder, "saved")]
            with pytest.raises(Failure):
                fit(tmp_path, sized, callbacks=callbacks, **options)
            resumed, _ = fit(tmp_path, sized, folder / "saved.ckpt", **options)
            assert resumed.seen == unbroken.seen[-len(resumed.seen) :], (hook, call)
            assert torch.equal(resumed.weight, unbroken.weight), (hook, call)


def test_a_validation_amid_accumulated_batches_saves_the_last_finished_step(tmp_path):
    options = {"accumulate_grad_batches": 2, "val_check_interval": 4}
    options |= {"validate": True, "check_val_every_n_epoch": None}
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, save_on_train_epoch_end=False)
    unbroken, _ = fit(tmp_path, True, callbacks=[saver], **options)
    resumed, _ = fit(tmp_path, True, tmp_path / "step=2.ckpt", **options)
    assert resumed.seen == unbroken.seen[3:] and resumed.weight == unbroken.weight


def test_save_on_exception_keeps_a_batch_that_failed_to_load(tmp_path):
    def fit_reading(read, checkpoint=None):
        saver = ModelCheckpoint(tmp_path, "saved", save_on_exception=True, every_n_epochs=9)
        return fit(tmp_path, True, checkpoint, [saver], read=read)[0].seen

    unbroken = fit_reading(int)
    with pytest.raises(RowError):
        fit_reading(fail_on(unbroken[1][2]))
    assert fit_reading(int, tmp_path / "saved.ckpt") == unbroken[1:]


def test_a_lightning_without_a_name_that_we_read_is_refused(tmp_path, monkeypatch):
    """Lightning 2.5.1 has no `is_resuming`. It would repeat the first epoch's order."""
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
    fit(tmp_path, False, callbacks=[saver])
    monkeypatch.delattr("lightning.pytorch.loops.loop._Loop.is_resuming")
    with pytest.raises(RuntimeError, match="lacks is_resuming; install lightning"):
        fit(tmp_path, False, tmp_path / "step=3.ckpt")
