"""Accelerate: a loader that gives each process its own rows, and resumes without replay."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace._core.data import checks
from headrace._core.data.extras import require

require("torch", "huggingface")

from headrace._core.data.errors import CheckpointError  # noqa: E402
from headrace._core.plan.node import Node  # noqa: E402
from headrace._core.plan.shares import Turns  # noqa: E402
from headrace._core.planner.data_parallel import (  # noqa: E402
    check_replicas,
    own_batches,
    own_state,
)
from headrace._core.storage.atomic import AtomicFile  # noqa: E402
from headrace.dataset import Dataset, plan_of  # noqa: E402
from headrace.torch import process_group  # noqa: E402
from headrace.torch.dataset import TorchDataset, torch_dataset  # noqa: E402
from headrace.torch.reading import epoch_of  # noqa: E402

__all__ = ["prepare"]


def prepare(batches: Dataset, accelerator: Any, *, strict: bool = True) -> TorchDataset:
    """This process's loader, in place of `accelerator.prepare(DataLoader(...))`.

    It gives the process's slice of every batch, on the accelerator's device. `save_state` and
    `load_state` keep the places of all processes, so nothing is to be skipped after a resume. As
    with `split_batches`, a prepared scheduler takes one step for each step of the optimizer.

    Args:
        batches: Global batches. A dataset that is already divided, as by `shard_batches`, is not
            divided again.
        accelerator: An `accelerate.Accelerator`.
        strict: For the loader's `load_state_dict`, which `load_state` calls.
    """
    plan = plan_of("batches", batches)
    if not hasattr(accelerator, "register_for_checkpointing"):
        raise TypeError(f"accelerator must be an Accelerator, got {checks.brief(accelerator)}")
    plan = process_batches(plan, accelerator, replica_of(accelerator), "hr.accelerate.prepare")
    if accelerator.device_placement and accelerator.device.type != "cpu":
        plan = Dataset(plan).prefetch_to_device(accelerator.device)._plan
    loader = torch_dataset(plan, strict=strict)
    loader._accelerator = accelerator
    accelerator.register_for_checkpointing(_Places(loader, accelerator))
    return loader


def replica_of(accelerator: Any, tensor_ranks: int = 1) -> Turns:
    """Which of the model's replicas this process belongs to. Its ranks are neighbours."""
    config, deepspeed = accelerator.parallelism_config, accelerator.state.deepspeed_plugin
    replica_size = max(tensor_ranks, config.tp_size if config else 1)
    if deepspeed:
        replica_size = max(replica_size, process_group.tensor_ranks(deepspeed.deepspeed_config))
    replica_size *= config.cp_size if config else 1
    return Turns(
        accelerator.num_processes // replica_size, accelerator.process_index // replica_size
    )


def process_batches(plan: Node, accelerator: Any, replica: Turns, caller: str) -> Node:
    config = accelerator.parallelism_config
    if config and config.sp_size > 1 and not plan.facts.shards:
        raise ValueError(
            f"{caller} does not know which processes share their rows under sequence parallelism; "
            "call shard_batches on the batches yourself"
        )
    processes = accelerator.num_processes
    plan = own_batches(plan, replica, caller)
    if processes > 1 and not plan.facts.shards:  # They all share one replica.
        plan = Dataset(plan).shard(1, 0)._plan
    check_replicas(plan, processes, replica)
    return plan


class _Places:
    """A loader's places in a checkpoint. The main process may save alone, so ranks never talk.

    Accelerate stores one process's state, and each process that takes part adds a file of its own.
    """

    def __init__(self, loader: TorchDataset, accelerator: Any) -> None:
        self._loader, self._ranks = loader, process_group.ranks()
        self._name = f"headrace_{len(accelerator._custom_objects)}"
        self._folder = Path()
        accelerator.register_save_state_pre_hook(self._save_own)
        accelerator.register_load_state_pre_hook(self._note_folder)

    def state_dict(self) -> dict[str, Any]:
        ranks, rank, _ = self._ranks
        place = self._loader._reading.current()
        step = [epoch_of(place), place.position]
        return {"state": self._loader.state_dict(), "step": step, "rank": rank, "of": ranks}

    def _save_own(self, models: Any, weights: Any, folder: str) -> None:
        if self._ranks.total > 1:
            with AtomicFile(str(Path(folder, self._file(self._ranks.own)))) as draft:
                draft.file.write(json.dumps(self.state_dict()).encode())

    def _file(self, rank: int) -> str:
        return f"{self._name}_rank_{rank}.json"

    def _note_folder(self, models: Any, folder: str) -> None:
        self._folder = Path(folder)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if "ranks" in state_dict:  # Earlier releases gathered all states.
            self._loader.load_state_dict(own_state(state_dict["ranks"], self._ranks))
            return
        states, (ranks, rank, _) = self._saved_with(state_dict), self._ranks
        if state_dict["of"] == ranks and rank in states:
            self._loader.load_state_dict(states[rank])
        elif state_dict["of"] == ranks and self._loader._plan.facts.partitions is None:
            raise CheckpointError(
                f"{self._folder} lacks the place of rank {rank} at its step. After shard each "
                "process has its own, so call save_state on every process, or use shard_batches"
            )
        else:
            self._loader.load_state_dict(list(states.values()))

    def _saved_with(self, main: Mapping[str, Any]) -> dict[int, Any]:
        """The states by rank. A folder that is used again may hold files of earlier steps."""
        states = {main["rank"]: main["state"]}
        for rank in range(main["of"]):
            path = self._folder / self._file(rank)
            try:
                own = json.loads(path.read_bytes())
                if (own["step"], own["of"]) == (main["step"], main["of"]):
                    states[rank] = own["state"]
            except FileNotFoundError:
                continue
            except (ValueError, KeyError, TypeError) as error:
                raise CheckpointError(
                    f"{path} is damaged ({error}); use an earlier checkpoint"
                ) from None
        return states
