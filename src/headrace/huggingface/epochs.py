"""`num_train_epochs` for a dataset without a length."""

import math
from typing import Any

import transformers

from headrace._core.plan.node import Node
from headrace.iterator import Iterator
from headrace.torch import process_group

_logger = transformers.utils.logging.get_logger("transformers.trainer")


class CountedEpochs(transformers.TrainerCallback):  # type: ignore[misc]
    """The schedule needs the run's steps in advance. After `pack` each epoch has a number of its
    own, which only a pass over that epoch tells.
    """

    def __init__(self) -> None:
        self.batches: list[int] = []  # In each epoch. Checkpoints keep them.
        self._steps: list[int] = []

    def steps_of_run(self, plan: Node, args: Any) -> int:
        if plan.facts.endless:
            raise ValueError("train_dataset repeats for ever, so it has no epochs; set max_steps")
        epochs = math.ceil(args.num_train_epochs)
        for epoch in range(len(self.batches), epochs):
            is_same = epoch and not plan.seeds
            self.batches.append(self.batches[0] if is_same else _count(plan, epoch))
        self._steps = [-(-n // args.gradient_accumulation_steps) for n in self.batches[:epochs]]
        if not sum(self._steps):
            raise ValueError("there is no step to take; check train_dataset and num_train_epochs")
        part_of_last: float = args.num_train_epochs - (epochs - 1)
        return sum(self._steps[:-1]) + math.ceil(part_of_last * self._steps[-1])

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Without a length, Trainer would log the whole run as one epoch."""
        left = state.global_step
        for epoch, steps in enumerate(self._steps):
            if left <= steps:
                state.epoch = epoch + left / steps
                return
            left -= steps


def _count(plan: Node, epoch: int) -> int:
    _logger.info(f"Counting the batches of epoch {epoch}; max_steps would spare this pass")
    with Iterator(plan, epoch) as batches:
        counts: list[int] = process_group.gather(sum(1 for _ in batches))
    if len(set(counts)) > 1:
        raise ValueError(
            f"the processes have from {min(counts)} to {max(counts)} batches in epoch {epoch}, and "
            "would wait for each other; leave out shard, or repeat the dataset and set max_steps"
        )
    return counts[0]
