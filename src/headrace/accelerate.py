"""Accelerate: a loader that gives each process its own rows, and resumes without replay."""

from collections.abc import Mapping
from typing import Any

from headrace._core.data import checks
from headrace._core.data.extras import require

require("torch", "huggingface")

from headrace._core.plan.node import Node  # noqa: E402
from headrace._core.plan.shares import Turns  # noqa: E402
from headrace._core.planner.data_parallel import own_batches, own_state  # noqa: E402
from headrace.dataset import Dataset, plan_of  # noqa: E402
from headrace.torch import process_group  # noqa: E402
from headrace.torch.dataset import TorchDataset, torch_dataset  # noqa: E402

__all__ = ["prepare"]


def prepare(batches: Dataset, accelerator: Any) -> TorchDataset:
    """This process's loader, in place of `accelerator.prepare(DataLoader(...))`.

    It gives the process's slice of every batch, on the accelerator's device. `save_state` and
    `load_state` keep the places of all processes, so nothing is to be skipped after a resume.

    Args:
        batches: Global batches. A dataset that is already divided, as by `shard_batches`, is not
            divided again.
        accelerator: An `accelerate.Accelerator`.
    """
    plan = plan_of("batches", batches)
    if not hasattr(accelerator, "register_for_checkpointing"):
        raise TypeError(f"accelerator must be an Accelerator, got {checks.brief(accelerator)}")
    plan = process_batches(plan, accelerator, "hr.accelerate.prepare")
    if accelerator.device_placement and accelerator.device.type != "cpu":
        plan = Dataset(plan).prefetch_to_device(accelerator.device)._plan
    loader = torch_dataset(plan)
    accelerator.register_for_checkpointing(AllRanks(loader))
    return loader


def process_batches(plan: Node, accelerator: Any, caller: str) -> Node:
    parallelism = accelerator.parallelism_config
    if parallelism and parallelism.non_data_parallel_size > 1 and not plan.facts.shards:
        raise ValueError(
            f"{caller} does not know which processes share a model replica; call "
            "shard_batches(number of replicas, this process's replica) on the batches"
        )
    return own_batches(plan, Turns(accelerator.num_processes, accelerator.process_index), caller)


class AllRanks:
    """The states of a loader on every rank, for checkpoints that only one rank writes."""

    def __init__(self, loader: TorchDataset) -> None:
        self._loader = loader

    def state_dict(self) -> dict[str, Any]:
        return {"ranks": process_group.gather(self._loader.state_dict())}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(own_state(state_dict["ranks"], process_group.ranks()))
