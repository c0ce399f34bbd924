"""Evaluating each row once, on ranks whose batches differ in size and in number."""

import itertools
from collections.abc import Callable, Generator
from typing import Any

import torch
from accelerate.utils import gather_object, recursively_apply  # type: ignore[import-untyped]
from transformers.trainer_pt_utils import find_batch_size

from headrace._core.data import checks
from headrace._core.plan.node import Node
from headrace._core.plan.random import agree_on
from headrace._core.plan.shares import Turns
from headrace._core.planner.shares import exact_share
from headrace.accelerate import process_batches
from headrace.huggingface.inputs import IGNORED_LABEL, ModelInputs, is_integer
from headrace.iterator import Iterator
from headrace.torch import accelerate_loaders, process_group
from headrace.torch.dataset import TorchDataset
from headrace.torch.passes import Tensors


class Evaluation:
    """A loader for `Trainer.evaluation_loop`, which also gathers that loop's results.

    Every rank takes every step, since a sharded model needs them all. A rank whose rows have run
    out borrows another's batch, and its results are left out.
    """

    def __init__(self, trainer: Any, data: Any, replica: Turns) -> None:
        self._trainer, self._accelerator = trainer, trainer.accelerator
        self._replica_size = self._accelerator.num_processes // replica.total
        self._collate: Callable[[list[Any]], Any] | None = None
        if isinstance(data, TorchDataset):
            self._plan = _own_rows(data._plan, replica._replace(run=trainer.args.eval_batch_size))
            self._collate = trainer._get_collator_with_removed_columns(trainer.data_collator)
        else:
            self._plan = process_batches(data._plan, self._accelerator, replica, "Trainer")
        self._rows: list[int] = []  # For each rank, those of this step whose results count.
        self._loss_is_next = False
        self.end_of_dataloader, self.remainder = False, -1  # Accelerate reads these.
        self.total_rows = 0

    def __iter__(self) -> Generator[Any, None, None]:
        inputs_of = ModelInputs(self._trainer.model, self._trainer.label_names)
        # One fixed epoch, so that all evaluations of a run see the same rows.
        with Iterator(self._plan, epoch=0) as elements, accelerate_loaders.active(self):
            batches = self._batches(elements)
            following = next(batches, None)
            rows = self._rows_by_rank(following)
            while any(rows):
                batch, following = following, next(batches, None)
                if not all(rows):
                    batch = self._own_or_borrowed(batch, rows)
                self._rows = [0 if rank % self._replica_size else n for rank, n in enumerate(rows)]
                self.total_rows += sum(self._rows)
                is_borrowed = not rows[self._accelerator.process_index]
                rows = self._rows_by_rank(following)
                self.end_of_dataloader = not any(rows)
                inputs = inputs_of(batch)
                yield self._without_labels(inputs) if is_borrowed else inputs

    def _batches(self, elements: Iterator) -> Any:
        if self._collate is None:
            return Tensors(elements)
        rows, size = Tensors(elements), self._trainer.args.eval_batch_size
        return map(self._collate, iter(lambda: list(itertools.islice(rows, size)), []))

    def _rows_by_rank(self, batch: Any) -> list[int]:
        rows = 0 if batch is None else find_batch_size(batch)
        if rows is None:
            raise ValueError(f"an evaluation batch must hold numbers, got {checks.brief(batch)}")
        counts: list[int] = self._gathered(torch.tensor([rows])).tolist()
        return counts

    def _gathered(self, tensor: torch.Tensor) -> Any:
        return self._accelerator.gather(tensor.to(self._accelerator.device))

    def _own_or_borrowed(self, batch: Any, rows: list[int]) -> Any:
        lender, rank = rows.index(max(rows)), self._accelerator.process_index
        lent = process_group.gather(batch if rank == lender else None)[lender]
        return batch if rows[rank] else lent

    def _shares_loss(self, inputs: Any) -> bool:
        """Whether Trainer divides each rank's loss by the labels of all ranks."""
        trainer = self._trainer
        takes_count = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func
        return bool(
            trainer.args.average_tokens_across_devices and takes_count and "labels" in inputs
        )

    def _without_labels(self, inputs: Any) -> Any:
        """Borrowed labels must not count among those of all ranks."""
        if not self._shares_loss(inputs):
            return inputs
        keys = [key for key in ("labels", "shift_labels") if is_integer(inputs.get(key))]
        return inputs | {key: torch.full_like(inputs[key], IGNORED_LABEL) for key in keys}

    def loss_of_step(self, loss: torch.Tensor, inputs: Any) -> torch.Tensor:
        """What one process would have found for the rows of all ranks."""
        self._loss_is_next = True
        losses = self._gathered(loss.float().reshape(1))
        rows = torch.tensor(self._rows, device=losses.device)
        losses = torch.where(rows > 0, losses, 0)
        if self._shares_loss(inputs):
            return losses.sum() * self._replica_size / len(losses)  # type: ignore[no-any-return]
        return (losses * rows).sum() / rows.sum()

    def gather(self, results: Any) -> Any:
        """The results of all ranks, without those of borrowed batches."""
        if self._loss_is_next:  # The loop gathers it first, repeated for a full batch.
            self._loss_is_next = False
            return results[:1].repeat(sum(self._rows))
        counts = bool(self._rows[self._accelerator.process_index])
        if self._trainer.args.eval_use_gather_object and not isinstance(results, torch.Tensor):
            return gather_object(list(results) if counts else [])

        def joined(tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor if tensor.ndim else tensor[None]
            lengths = self._gathered(torch.tensor([len(tensor) * counts])).tolist()
            padded = self._gathered(self._accelerator.pad_across_processes(tensor))
            parts = zip(padded.chunk(len(lengths)), lengths, strict=True)
            return torch.cat([part[:length] for part, length in parts])

        return recursively_apply(joined, results)


def _own_rows(rows: Node, turns: Turns) -> Node:
    if rows.facts.shards or process_group.ranks().total == 1:
        return rows
    agree_on(rows.seeds, "evaluation")
    return exact_share(rows, turns)
