"""This process among those of `torch.distributed`. Without a group, it is the only one."""

import hashlib
from typing import Any

import torch.distributed as dist

from headrace._core.plan.node import Node
from headrace._core.plan.shares import Turns
from headrace._core.planner.data_parallel import order_before_dividing

_seeds_so_far: dict[str, dict[str, int]] = {}  # For each kind of pipeline, numbered as they came.


def ranks() -> Turns:
    if dist.is_available() and dist.is_initialized():
        return Turns(dist.get_world_size(), dist.get_rank())
    return Turns(1, 0)


def check_same_order(plan: Node) -> None:
    """Compare seeds with the first rank that came here. The group's store makes nobody wait."""
    if not (1 < plan.facts.shards == ranks().total and dist.is_initialized()):
        return
    operators, given = order_before_dividing(plan)
    kind, seeds = hashlib.sha256(operators.encode()).hexdigest(), str(given)
    numbers = _seeds_so_far.setdefault(kind, {})
    key = f"headrace/{kind}/{numbers.setdefault(seeds, len(numbers))}"
    first = dist.distributed_c10d._get_default_store().compare_set(key, "", seeds).decode()
    if first != seeds:
        raise ValueError(
            "the ranks order the rows differently before they divide them, so rows would be lost "
            f"and repeated: this rank has the seeds {seeds:.200}, and another {first:.200}. Give "
            "all ranks the same seed, also in hr.set_seed; each rank still draws its own numbers"
        )


def tensor_ranks(deepspeed_config: Any) -> int:
    """Among how many ranks DeepSpeed divides each tensor."""
    return int(deepspeed_config.get("tensor_parallel", {}).get("autotp_size") or 1)


def gather(value: Any) -> list[Any]:
    """Every rank's value, in the order of the ranks. All of them must call this."""
    values = [value] * ranks().total
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
