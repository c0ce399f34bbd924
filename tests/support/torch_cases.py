"""Checks that run one after another on each of two ranks, since a launch is slow."""

import itertools
import json
import traceback
import types
from pathlib import Path
from unittest import mock

import accelerate
import lightning
import numpy as np
import pytest
import torch
import transformers

import headrace as hr
from support.two_ranks import note


def run_all(rank, ranks):
    for name, check in globals().items():
        if name.startswith("check_"):
            try:
                check(rank)
            except BaseException:
                note(name.removeprefix("check_"), traceback.format_exc())
                return  # The ranks may be out of step now.
            note(name.removeprefix("check_"), "passed")


def of_all_ranks(value):
    values = [None, None]
    torch.distributed.all_gather_object(values, value)
    return values


def gpt():
    transformers.set_seed(0)
    config = transformers.GPT2Config(
        vocab_size=64,
        n_embd=4,
        n_layer=1,
        n_head=1,
        n_positions=32,
        initializer_range=1.0,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = transformers.GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # Or Trainer would count each row's first label too.
    return model


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []

    def forward(self, input_ids, position_ids=None, segment_ids=None):
        self.seen.append(input_ids.ravel().tolist())
        return {"loss": (self.weight - input_ids.float().mean()).square().sum()}


def trainer_of(model, batches=None, folder="unused", callbacks=(), given=None, **options):
    options = {"save_strategy": "no", "learning_rate": 0.1} | options
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, ddp_backend="gloo", report_to="none", disable_tqdm=True, **options
    )
    return hr.huggingface.Trainer(
        model, arguments, train_dataset=batches, callbacks=list(callbacks), **given or {}
    )


def documents(count=37):
    """Each begins with its number, from 1."""
    ids = hr.Dataset.range(1, count + 1).map(lambda n: np.arange(n, n + 2 + n % 5, dtype=np.int32))
    return ids.map(lambda ids: {"input_ids": ids, "labels": ids})


def padded(rows, size=8):
    return rows.padded_batch(size, padding_values={"labels": -100})


def collate(rows):
    pad = torch.nn.utils.rnn.pad_sequence
    fillers = {"input_ids": 0, "labels": -100}
    return {key: pad([row[key] for row in rows], True, fill) for key, fill in fillers.items()}


def loss_in_one_process(model, batches):
    """Trainer's: the mean over rows, of the loss of each row's batch."""
    with torch.no_grad():
        losses = [
            (model.eval()(**{key: torch.tensor(batch[key]).long() for key in batch}).loss, batch)
            for batch in batches
        ]
    return np.average([x for x, _ in losses], weights=[len(b["labels"]) for _, b in losses])


def check_trainer_evaluates_each_row_once(rank):
    def firsts(prediction):
        assert len(prediction.predictions) == len(prediction.label_ids) == len(prediction.losses)
        return {"firsts": prediction.label_ids[:, 0].tolist()}

    given = {"compute_metrics": firsts, "data_collator": collate}
    options = {"per_device_eval_batch_size": 4, "include_for_metrics": ["loss"]}
    trainer = trainer_of(gpt(), given=given, **options)
    for count in (37, 35, 2):
        rows = documents(count)
        loss = loss_in_one_process(gpt(), padded(rows))
        for data in (rows.to_torch(), rows.filter(lambda _: True).to_torch(), padded(rows)):
            metrics = trainer.evaluate(data)
            assert metrics["eval_firsts"] == list(range(1, count + 1))
            assert metrics["eval_loss"] == pytest.approx(loss, rel=1e-5)

    unequal = padded(documents().filter(lambda row: (row["labels"][0] < 4) == rank), 2).shard(1, 0)
    by_tokens = documents().batch_by_tokens(24, padding_values={"labels": -100})
    for data in (unequal, by_tokens, documents().shuffle(37).to_torch()):
        assert sorted(trainer.evaluate(data)["eval_firsts"]) == list(range(1, 38))

    assert trainer.evaluate(documents(1).to_torch())["eval_firsts"] == [1]

    logits = trainer.predict(documents().to_torch()).predictions
    with torch.no_grad():
        last = gpt().eval()(torch.tensor(documents().at(36)["input_ids"])[None]).logits[0]
    assert len(logits) == 37 and np.allclose(logits[36, : len(last)], last, atol=1e-4)


def check_trainer_weighs_a_mean_loss_by_rows_and_names_the_last_batch(rank):
    class Regression(torch.nn.Module):
        def forward(self, labels):
            return {"loss": labels.mean(), "logits": labels}

    calls = []

    def metrics(prediction, compute_result):
        calls.append((len(prediction.predictions), compute_result))
        return {}

    model, given = Regression(), {"compute_metrics": metrics}
    rows = hr.Dataset.from_tensor_slices({"labels": np.arange(19.0) ** 2})
    trainer = trainer_of(model, given=given, batch_eval_metrics=True, per_device_eval_batch_size=4)
    for data in (rows.batch(8), rows.to_torch()):
        assert trainer.evaluate(data)["eval_loss"] == pytest.approx(np.mean(np.arange(19) ** 2))
    assert calls == [(8, False), (8, False), (3, True)] * 2


def numbered(count=24):
    return hr.Dataset.range(count).shuffle(count, seed=1).map(lambda n: {"input_ids": n})


def check_a_preempted_trainer_resumes_from_its_last_finished_step(rank):
    class Signal(transformers.TrainerCallback):
        """As if the timer that SIGTERM starts had run out just then, on one rank."""

        def __init__(self, hook, call):
            calls = itertools.count(1)

            def request(*_, **__):
                if next(calls) == call and rank == 1:
                    self.manager.is_checkpoint_requested = True

            setattr(self, hook, request)

    def run(sized, folder, signal=None, resume=None):
        rows = numbered(20) if sized else numbered(20).filter(lambda _: True)
        batches = rows.batch(4).prefetch(2)
        options = {"max_steps": 6, "gradient_accumulation_steps": 2, "enable_jit_checkpoint": True}
        trainer = trainer_of(Recorder(), batches, folder, [signal] if signal else [], **options)
        if signal:
            callbacks = trainer.callback_handler.callbacks
            signal.manager = next(c.jit_manager for c in callbacks if hasattr(c, "jit_manager"))
        trainer.train(resume)
        torch.distributed.barrier()
        return trainer.model

    for sized in (True, False):
        unbroken = run(sized, "unused")
        # Requested in these hooks, it is saved before a step, before its update, and after it.
        for hook, call in [("on_epoch_begin", 2), ("on_substep_end", 2), ("on_optimizer_step", 4)]:
            folder = f"preempted-{sized}-{hook}"
            run(sized, folder, Signal(hook, call))
            assert len(list(Path(folder).iterdir())) == 1
            resumed = run(sized, folder, resume=True)
            assert resumed.seen == unbroken.seen[-len(resumed.seen) :], (sized, hook)
            assert resumed.weight == unbroken.weight, (sized, hook)


def packed_batches():
    rows = documents(30).shuffle(30, seed=2).map(lambda row: row["input_ids"])
    return rows.pack(7, method="best_fit", buffer_size=4).batch(2, drop_remainder=True)


def check_trainer_takes_epochs_of_packed_rows(rank):
    def run(resume=None):
        options = {"save_strategy": "epoch", "gradient_accumulation_steps": 2}
        trainer = trainer_of(Recorder(), packed_batches(), "epochs", num_train_epochs=3, **options)
        trainer.train(resume)
        torch.distributed.barrier()
        return trainer

    epochs = [list(packed_batches().iterator(epoch=epoch)) for epoch in range(3)]
    assert len(set(map(len, epochs))) > 1
    unbroken = run()
    want = [batch["input_ids"][rank].tolist() for epoch in epochs for batch in epoch]
    assert unbroken.model.seen == want
    steps = np.cumsum([-(-len(epoch) // 2) for epoch in epochs])
    assert (unbroken.state.max_steps, unbroken.state.epoch) == (steps[-1], 3)

    saved = json.loads(Path(f"epochs/checkpoint-{steps[0]}/headrace_state.json").read_text())
    assert saved["batches"] == list(map(len, epochs))
    resumed = run(f"epochs/checkpoint-{steps[0]}")
    assert resumed.model.seen == want[len(epochs[0]) :]
    assert resumed.model.weight == unbroken.model.weight
    assert run(True).model.seen == []

    with pytest.raises(ValueError, match="repeats for ever"):
        trainer_of(Recorder(), packed_batches().repeat()).train()
    with pytest.raises(ValueError, match="would wait for each other"):
        trainer_of(Recorder(), numbered(5).shard(2, rank).filter(bool).batch(1)).train()


def check_trainer_goes_on_with_another_batch_size(rank):
    def run(size, steps, resume, **given):
        options = {"max_steps": steps, "save_strategy": "steps", "save_steps": 1}
        trainer = trainer_of(Recorder(), numbered(12).batch(size), "resized", **options)
        trainer.train(resume, **given)
        torch.distributed.barrier()
        return [
            first + second for first, second in zip(*of_all_ranks(trainer.model.seen), strict=True)
        ]

    steps = run(2, 8, None) + run(4, 9, True, strict=False) + run(4, 12, True)
    assert list(map(len, steps)) == [2] * 8 + [4] * 4
    rows = [row["input_ids"] for epoch in range(3) for row in numbered(12).iterator(epoch=epoch)]
    assert list(itertools.chain(*steps)) == rows[:32]
    with pytest.raises(hr.CheckpointError, match="strict=False goes on"):
        run(6, 13, True)
    with pytest.raises(ValueError, match="strict=False needs max_steps"):
        run(6, -1, True, strict=False)


def check_accelerate_steps_as_with_a_dataloader(rank):
    stream = numbered(20).filter(lambda _: True)
    for rows, prepares_first in [(numbered(20), True), (stream, False)]:
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        model = Recorder()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        loader = hr.accelerate.prepare(rows.batch(4), accelerator) if prepares_first else None
        model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
        loader = loader or hr.accelerate.prepare(rows.batch(4), accelerator)
        stepped = []
        for batch in itertools.chain(loader, loader):
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch)["loss"])
                optimizer.step(), scheduler.step(), optimizer.zero_grad()
            stepped.append(accelerator.sync_gradients)
        assert stepped == [False, True, False, True, True] * 2
        assert scheduler.scheduler.last_epoch == 6
        for _ in loader:
            break
        assert not accelerator.gradient_state.in_dataloader


def check_accelerates_main_process_saves_alone(rank):
    def prepared(kind):
        rows, accelerator = numbered().filter(lambda _: True), accelerate.Accelerator(cpu=True)
        batches = rows.shard(2, rank).batch(2) if kind == "shard" else rows.batch(4)
        if kind == "partitions":
            batches = rows.repeat().batch(4).shard_batches(2, rank, partitions=2)
        return accelerator, hr.accelerate.prepare(batches, accelerator)

    def rest(batches):
        return [batch["input_ids"].tolist() for batch in itertools.islice(batches, 4)]

    for kind in ("global", "partitions", "shard"):
        accelerator, loader = prepared(kind)
        batches = iter(loader)
        next(batches), accelerator.save_state(kind)  # Rank 1's file of this step stays behind.
        next(batches), torch.distributed.barrier()
        if accelerator.is_main_process:
            accelerator.save_state(kind)
        torch.distributed.barrier()
        accelerator, resumed = prepared(kind)
        if (kind, rank) == ("shard", 1):
            with pytest.raises(hr.CheckpointError, match="call save_state on every process"):
                accelerator.load_state(kind)
        else:
            accelerator.load_state(kind)
            assert rest(resumed) == rest(batches), kind


def check_ranks_that_order_their_rows_differently_are_refused(rank):
    def outcome(rows):
        try:
            return [n for b in rows.batch(4).shard_batches(2, rank).to_torch() for n in b.tolist()]
        except ValueError as error:
            return str(error)

    numbers = hr.Dataset.range(16)
    try:
        hr.set_seed(42 + rank)
        unseeded = numbers.global_shuffle()
    finally:
        hr.set_seed(None)
    for rows in unseeded, numbers.shuffle(16, seed=rank):
        assert "same seed" in str(of_all_ranks(outcome(rows)))
    if rank == 0:  # A pass of one rank's own does not put the comparisons out of step.
        assert len(outcome(numbers.shuffle(16, seed=99).random_map(lambda n, _: n))) == 8
    for seed in 5, 6, 5:
        rows = numbers.shuffle(16, seed=seed).random_map(lambda n, _: n, seed=rank)
        assert sorted(itertools.chain(*of_all_ranks(outcome(rows)))) == list(range(16))


def check_a_rank_goes_on_when_the_store_has_gone(rank):
    store = mock.Mock(**{"compare_set.side_effect": torch.distributed.DistNetworkError})
    with mock.patch.object(torch.distributed.distributed_c10d, "_get_default_store", lambda: store):
        rows = hr.Dataset.range(16).shuffle(16, seed=0).batch(4).shard_batches(2, rank)
        assert len(list(rows.to_torch())) == 4 and store.compare_set.call_count == 1


def check_distributed_checkpoints_keep_each_data_loaders_place(rank):
    import torch.distributed.checkpoint as dcp

    def weighted():
        generator = torch.Generator().manual_seed(rank)
        sampler = torch.utils.data.WeightedRandomSampler([1] * 99, 8, generator=generator)
        return hr.torch.DataLoader(range(99), 2, sampler=sampler)

    def divided():
        return hr.torch.DataLoader(
            range(99), 9, sampler=torch.utils.data.DistributedSampler(range(99))
        )

    for make, steps in itertools.product([weighted, divided], [0, 2]):
        loader, resumed, folder = make(), make(), f"dcp-{make.__name__}-{steps}"
        list(loader)
        batches = iter(loader)
        list(itertools.islice(batches, steps))
        dcp.save({"loader": loader}, checkpoint_id=folder)
        dcp.load({"loader": resumed}, checkpoint_id=folder)
        assert torch.cat(list(resumed)).equal(torch.cat(list(batches)))


def check_the_ranks_of_a_replica_draw_alike_without_a_seed(rank):
    noisy = hr.Dataset.range(4).batch(4).shard_batches(1, 0).random_map(lambda _, rng: rng.random())
    first, second = of_all_ranks([float(value) for value in noisy.to_torch()])
    assert first == second


def check_tensor_parallel_ranks_get_the_same_rows(rank):
    def unseeded():
        return hr.Dataset.range(8).shuffle(8).map(lambda n: {"input_ids": n}).batch(4)

    def assert_whole_and_same(rows):
        assert sorted(rows) == list(range(8)) and of_all_ranks(rows) == [rows, rows]

    # DeepSpeed needs a GPU, so only its configuration is there.
    plugin = types.SimpleNamespace(deepspeed_config={"tensor_parallel": {"autotp_size": 2}})
    accelerator = accelerate.Accelerator(cpu=True)
    with mock.patch.object(type(accelerator.state), "deepspeed_plugin", plugin):
        loader = hr.accelerate.prepare(unseeded(), accelerator)
        with pytest.raises(ValueError, match=r"in this process is shard_batches\(1, 0\)"):
            hr.accelerate.prepare(unseeded().shard_batches(2, rank), accelerator)
    assert_whole_and_same([row for batch in loader for row in batch["input_ids"].tolist()])

    trainer = trainer_of(gpt(), unseeded(), given={"data_collator": collate})
    trainer.model._tp_size = 2  # As loading a model with a plan for tensor parallelism sets it.
    assert_whole_and_same(
        [n for b in trainer.get_train_dataloader() for n in b["input_ids"].tolist()]
    )
    output = trainer.predict(padded(documents(11)))
    assert output.label_ids[:, 0].tolist() == list(range(1, 12))
    loss = loss_in_one_process(gpt(), padded(documents(11)))
    assert output.metrics["test_loss"] == pytest.approx(loss, rel=1e-5)

    class Module(lightning.LightningModule):
        def __init__(self, by_replica):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []
            self.by_replica = by_replica

        def configure_model(self):
            pass

        def train_dataloader(self):
            replica = self.trainer.distributed_sampler_kwargs
            share = (replica["num_replicas"], replica["rank"]) if self.by_replica else (2, rank)
            return unseeded().shard_batches(*share).to_torch()

        def training_step(self, batch):
            self.seen += batch["input_ids"].tolist()
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(module):
        strategy = lightning.pytorch.strategies.ModelParallelStrategy(1, 2)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
        lightning.Trainer(
            accelerator="cpu", devices=2, strategy=strategy, max_epochs=1, **quiet
        ).fit(module)
        return module.seen

    assert_whole_and_same(fit(Module(by_replica=True)))
    with pytest.raises(ValueError, match="share one model replica"):
        fit(Module(by_replica=False))
