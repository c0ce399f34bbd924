"""The runs that test_torch_trainers.py judges: Trainer, Accelerate and Lightning on two ranks."""

import contextlib
import gc
import importlib
import warnings

import accelerate
import lightning
import numpy as np
import torch
import transformers
from torch.utils.data import DataLoader

import headrace as hr
from support import torch_cases
from support.two_ranks import die, join_torch, launch, note, report

ROWS, BATCH, EPOCHS = 24, 4, 3
STEPS = ROWS // BATCH  # In an epoch.


def rows(sized=True):
    ids = hr.Dataset.range(ROWS).shuffle(ROWS, seed=1)
    return ids if sized else ids.filter(lambda _: True)


def batches(kind, rank, ranks):
    def inputs(row):
        note("mapped", int(row))
        return {"input_ids": np.full(2, row), "labels": np.full(2, row)}

    if kind == "shard":
        return rows().shard(ranks, rank).map(inputs).batch(BATCH // ranks)
    if kind == "partitions":
        whole = rows(sized=False).map(inputs).repeat().batch(BATCH)
        return whole.shard_batches(ranks, rank, partitions=2)
    mapped = rows(kind != "no length").map(inputs)
    return mapped if kind == "rows" else mapped.batch(BATCH)


def together():
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


@contextlib.contextmanager
def noting_complaints(key):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        except (ValueError, AttributeError, hr.CheckpointError) as error:
            note(key, f"{type(error).__name__}: {error}")
    for warning in caught:
        if issubclass(warning.category, UserWarning):
            note(key, f"warning: {warning.message}")


class KillAt(transformers.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            together()
            die()


class Combined(hr.huggingface.Trainer, transformers.Seq2SeqTrainer):
    pass


def trainer(rank, ranks, kind, folder, resume=None, kill_at=None):
    def note_rows(module, _, inputs):
        note("rows" if module.training else "evaluated", inputs["input_ids"][:, 0].tolist())

    transformers.set_seed(0)
    config = transformers.GPT2Config(
        vocab_size=ROWS, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config)
    model.register_forward_pre_hook(note_rows, with_kwargs=True)
    accumulation = 4 if kind == "no length" else 2  # 4 leaves a short group at an epoch's end.
    arguments = transformers.Seq2SeqTrainingArguments(
        folder,
        use_cpu=True,
        ddp_backend="gloo" if ranks > 1 else None,
        report_to="none",
        disable_tqdm=True,
        per_device_train_batch_size=BATCH // ranks,
        gradient_accumulation_steps=accumulation,
        max_steps=EPOCHS * -(-STEPS // accumulation),
        save_steps=1,
        learning_rate=0.01,
    )
    data, kind_of_trainer = batches(kind, rank, ranks), hr.huggingface.Trainer
    if kind == "shard":
        kind_of_trainer = Combined
    if kind == "rows":
        data, kind_of_trainer = data.to_torch(), transformers.Trainer
    run = kind_of_trainer(model, arguments, train_dataset=data, callbacks=[KillAt(kill_at)])
    run.train(resume_from_checkpoint=resume)
    note("weights", sum(float(weight.detach().double().sum()) for weight in model.parameters()))
    if kind == "global" and not resume:
        run.evaluate(batches("rows", rank, ranks).take(16).to_torch())
        with noting_complaints("foreign checkpoint"):
            run.train(resume_from_checkpoint="rows-unbroken/checkpoint-1")


def accelerate_loop(rank, ranks, kind, folder, resume=None, kill_at=None):
    accelerator = accelerate.Accelerator(cpu=True)
    loader = hr.accelerate.prepare(batches(kind, rank, ranks), accelerator)
    if resume:
        accelerator.load_state(folder)
    step = 0
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            note("rows", batch["input_ids"][:, 0].tolist())
            step += 1
            if step == kill_at:
                together()
                die()
            accelerator.save_state(folder)
            if kind == "partitions" and loader.state_dict()["snapshot"][0] == EPOCHS * STEPS:
                return


class Module(lightning.LightningModule):
    def __init__(self, kind, kill_at):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.kind, self.kill_at = kind, kill_at

    def train_dataloader(self):
        return batches(self.kind, self.global_rank, self.trainer.world_size).to_torch()

    def training_step(self, batch, index):
        note("rows", batch["input_ids"][:, 0].tolist())
        if self.global_step + 1 == self.kill_at:
            together()
            die()
        return (self.weight - batch["labels"].float().mean()) ** 2

    def on_train_end(self):
        note("weights", self.weight.item())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def lightning_fit(rank, ranks, kind, folder, resume=None, kill_at=None):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "last", every_n_train_steps=1)
    lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[saver, hr.lightning.RankStates()],
        **({"max_steps": EPOCHS * STEPS} if kind == "partitions" else {"max_epochs": EPOCHS}),
    ).fit(Module(kind, kill_at), ckpt_path=f"{folder}/last.ckpt" if resume else None)


def mistakes(rank, ranks):
    accelerator = accelerate.Accelerator(cpu=True)

    def prepared(loader):
        return accelerator.prepare(DataLoader(loader, batch_size=None))

    with noting_complaints("passed through"):
        list(accelerator.prepare(rows().batch(BATCH).to_torch()))
    with noting_complaints("divided twice"):
        list(prepared(rows().batch(BATCH).shard_batches(ranks, rank).to_torch()))
    with noting_complaints("short batch"):
        short = hr.accelerate.prepare(hr.Dataset.range(5).batch(4), accelerator)
        note("short steps", [batch.tolist() for batch in short])
    with noting_complaints("skipped"):
        accelerate.skip_first_batches(rows().batch(BATCH).to_torch(), 1)
    with noting_complaints("skipped without a length"):
        list(accelerate.skip_first_batches(prepared(rows(False).batch(BATCH).to_torch()), 1))

    loader = rows().batch(BATCH).shard(1, 0).to_torch()
    list(loader), next(_batches := iter(loader))
    loader.load_state_dict(loader.state_dict())
    wrapped = prepared(loader)
    for _ in range(2):  # Accelerate says "epoch 0" each time.
        note("first batches", next(iter(wrapped)).tolist())
    with noting_complaints("read ahead"):
        loader.state_dict()

    state = torch.load("shard-lightning_fit/last.ckpt")
    del state["headrace_rank_states"]
    torch.save(state, f"only-rank-0-{rank}.ckpt")
    run = lightning.Trainer(accelerator="cpu", devices=ranks, strategy="ddp", logger=False)
    # Rank 0 can load its own state, and then finds that rank 1 has gone.
    with contextlib.suppress(RuntimeError), noting_complaints("no callback"):
        run.fit(Module("shard", None), ckpt_path=f"only-rank-0-{rank}.ckpt")


def unbroken_killed_resumed(function, kind, kill_at, ranks_after=2):
    def run(*arguments, **options):
        return launch(function, kind, *arguments, join=join_torch, **options)

    folder = f"{kind}-{function.__name__}"
    return {
        "unbroken": run(f"{kind}-unbroken"),
        "killed": run(folder, None, kill_at, killed=True),
        "resumed": run(folder, True, ranks=ranks_after),
    }


RUNS = {
    "Trainer, its own loader": (trainer, "rows", 5),
    "Trainer": (trainer, "global", 5),
    "Trainer, at an epoch's end": (trainer, "shard", 7),
    "Trainer, no length": (trainer, "no length", 4),
    "Trainer, partitions, then one rank": (trainer, "partitions", 5, 1),
    "Accelerate, then one rank": (accelerate_loop, "global", 9, 1),
    "Accelerate, shard": (accelerate_loop, "shard", 9),
    "Lightning, shard": (lightning_fit, "shard", 9),
    "Lightning, partitions, then one rank": (lightning_fit, "partitions", 9, 1),
}

if __name__ == "__main__":
    for name in ("torch._dynamo", "headrace.accelerate", "headrace.lightning"):
        importlib.import_module(name)  # Or each rank of each run would.
    importlib.import_module("transformers.models.gpt2.modeling_gpt2")
    with contextlib.suppress(ImportError):
        importlib.import_module("gcsfs")  # Lightning does, to compare classes.
    gc.freeze()  # Trainer collects garbage as it starts.
    results = {name: unbroken_killed_resumed(*run) for name, run in RUNS.items()}
    for cases in (mistakes, torch_cases.run_all):
        results[cases.__name__] = launch(cases, join=join_torch)
    report(results)
