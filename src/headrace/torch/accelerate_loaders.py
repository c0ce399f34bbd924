"""Every dealing with Accelerate's loaders: noticing one of its own, and standing in for one."""

import contextlib
import sys
from collections.abc import Generator
from typing import Any

from headrace._core.plan.node import Node
from headrace.torch import process_group

REMEDY = "use hr.accelerate.prepare, or hr.huggingface.Trainer"


def starting_loader(dataset: Any, epoch: int) -> Any:
    """The prepared loader that is starting `epoch` over `dataset`, if there is one."""
    state = sys.modules.get("accelerate.state")
    if state is None or not state.is_initialized():
        return None
    kinds, loader = sys.modules["accelerate.data_loader"], state.GradientState().active_dataloader
    is_prepared = isinstance(loader, kinds.DataLoaderShard | kinds.DataLoaderDispatcher)
    if not is_prepared or loader.iteration != epoch:
        return None
    inner = loader.dataset
    if isinstance(inner, kinds.IterableDatasetShard):
        inner = inner.dataset
    return loader if inner is dataset else None


@contextlib.contextmanager
def active(loader: Any) -> Generator[None, None, None]:
    """Meanwhile, Accelerate reads `end_of_dataloader` and `remainder` from `loader`."""
    state = sys.modules["accelerate.state"].GradientState()
    state._add_dataloader(loader)
    try:
        yield
    finally:
        if state.initialized:  # A pass may outlive its Accelerator.
            state._remove_dataloader(loader)


@contextlib.contextmanager
def single_steps(accelerator: Any) -> Generator[None, None, None]:
    """Accelerate steps a scheduler once for each process, unless they split one batch.

    Its own loaders' batches are not split, so they get their setting back.
    """
    settings = [(one, one.split_batches) for one in accelerator._schedulers]
    for scheduler, _ in settings:
        scheduler.split_batches = True
    try:
        yield
    finally:
        for scheduler, setting in settings if accelerator._dataloaders else ():
            scheduler.split_batches = setting


def check(loader: Any, plan: Node) -> None:
    processes = process_group.ranks().total
    if processes > 1 and plan.facts.shards == processes:
        raise ValueError(
            f"this dataset is divided among {processes} ranks, and Accelerate divides a DataLoader "
            f"again, which would lose rows; {REMEDY}"
        )
    if loader.skip_batches and plan.length is None and not plan.facts.endless:
        raise ValueError(
            f"Accelerate resumes by skipping {loader.skip_batches} batches, which without a length "
            f"finds the place only in the first epoch; {REMEDY}"
        )
