"""Noticing that a dataset is read through a `DataLoader` that Accelerate has prepared."""

import sys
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


def check(loader: Any, plan: Node) -> None:
    processes = process_group.ranks().workers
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
