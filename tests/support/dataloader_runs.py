"""The runs that test_dataloader_trainers.py judges: each unbroken, killed, and resumed."""

import contextlib
import gc
import importlib
from pathlib import Path

import accelerate
import lightning
import torch
import transformers
from torch.utils.data import DistributedSampler

import headrace as hr
from support.indexed_datasets import Augmented, Buckets
from support.two_ranks import die, join_torch, launch, note, report

BATCH, EPOCHS = 3, 3
_steps = 0


def train_on(batch, kill_at):
    global _steps
    if (_steps := _steps + 1) == kill_at:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        die()
    note("batches", batch.tolist())


def plain_loop(rank, ranks, folder, resume, kill_at):
    torch.manual_seed(rank + 10 * resume)
    dataset, path = Augmented(), Path(f"{folder}-{rank}")
    sampler = DistributedSampler(dataset)
    loader = hr.torch.DataLoader(dataset, BATCH, sampler=sampler, num_workers=int(bool(kill_at)))
    if resume:
        loader.load_state_dict(torch.load(path))
    for epoch in range(loader.epoch, EPOCHS):
        sampler.set_epoch(epoch)
        for batch in loader:
            train_on(batch, kill_at)
            torch.save(loader.state_dict(), path)


class Module(lightning.LightningModule):
    def __init__(self, kill_at):
        super().__init__()
        self.weight, self.kill_at = torch.nn.Parameter(torch.zeros(())), kill_at

    def training_step(self, batch, index):
        train_on(batch, self.kill_at)
        return (self.weight - batch.mean()) ** 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(loader, ranks, folder, resume, kill_at, every=1):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "last", every_n_train_steps=every)
    lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[saver],
        max_epochs=EPOCHS,
    ).fit(Module(kill_at), loader, ckpt_path=f"{folder}/last.ckpt" if resume else None)


def in_lightning(rank, ranks, *run, every=1):
    torch.manual_seed(rank)  # Lightning adds the DistributedSampler, and keeps rank 0's state.
    fit(hr.torch.DataLoader(Augmented(), BATCH, shuffle=True), ranks, *run, every)


def in_lightning_by_epoch(*run):
    in_lightning(*run, every=None)


def in_lightning_without_length(rank, ranks, *run):
    torch.manual_seed(0)
    fit(hr.torch.DataLoader(Augmented(), batch_sampler=Buckets()), ranks, *run)


def in_accelerate(rank, ranks, folder, resume, kill_at):
    torch.manual_seed(0)
    options = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=options)
    loader = accelerator.prepare(hr.torch.DataLoader(Augmented(), BATCH, shuffle=True))
    if resume:
        accelerator.load_state(folder)
    for _ in range(loader.epoch, EPOCHS):
        for batch in loader:
            assert [origin.row for origin in loader.origins()] == batch[:, 0].tolist()
            train_on(batch, kill_at)
            accelerator.save_state(folder)


def in_trainer(rank, ranks, folder, resume, kill_at):
    class Model(torch.nn.Linear):
        def forward(self, rows):
            train_on(rows, kill_at)
            return {"loss": super().forward(rows).mean()}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            loader = hr.torch.DataLoader(
                self.train_dataset, BATCH, True, collate_fn=lambda rows: {"rows": torch.stack(rows)}
            )
            return self.accelerator.prepare(loader)

    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        ddp_backend="gloo" if ranks > 1 else None,
        report_to="none",
        disable_tqdm=True,
        num_train_epochs=EPOCHS,
        save_steps=1,
    )
    Trainer(Model(7, 1), arguments, train_dataset=Augmented()).train(resume)


# The ranks, and the steps that are never finished. An epoch has 8 on one rank, and 4 on two.
RUNS = {
    plain_loop: (2, [7]),
    in_lightning: (2, [7, 5]),
    in_lightning_by_epoch: (1, [9]),
    in_lightning_without_length: (1, [10]),
    in_accelerate: (2, [7, 5]),
    in_trainer: (2, [7]),
}

if __name__ == "__main__":
    for name in ("torch._dynamo", "headrace.torch", "transformers.trainer"):
        importlib.import_module(name)  # Or each rank of each run would.
    with contextlib.suppress(ImportError):
        importlib.import_module("gcsfs")  # Lightning does, to compare classes.
    gc.freeze()  # Trainer collects garbage as it starts.
    results = {}
    for function, (ranks, kills) in RUNS.items():
        name = function.__name__

        def run(folder, resume=False, kill_at=None, function=function, ranks=ranks):
            options = {"join": join_torch, "ranks": ranks, "killed": bool(kill_at)}
            notes = launch(function, folder, resume, kill_at, **options)
            return [of_rank["batches"] for of_rank in notes]

        results[name] = {
            "unbroken": run(name),
            "broken": [[run(f"{name}{at}", kill_at=at), run(f"{name}{at}", True)] for at in kills],
        }
    report(results)
