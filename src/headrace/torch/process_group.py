"""This process among those of `torch.distributed`. Without a group, it is the only one."""

import hashlib
import traceback
from typing import Any

import torch.distributed as dist

from headrace._core.plan.node import Node
from headrace._core.plan.shares import Turns
from headrace._core.planner.data_parallel import order_before_dividing

_compared: dict[str, set[str]] = {}  # The seeds, by place in the program.


def ranks() -> Turns:
    if dist.is_available() and dist.is_initialized():
        return Turns(dist.get_world_size(), dist.get_rank())
    return Turns(1, 0)


def check_same_order(plan: Node) -> None:
    """Compare seeds with the first rank that came to this place in the program.

    They meet in the group's store, where no rank waits. A loop over seeds meets there in turn.
    """
    if not (1 < plan.facts.shards == ranks().total and dist.is_initialized()):
        return
    operators, chosen = order_before_dividing(plan)
    calls = [(frame.f_code.co_name, line) for frame, line in traceback.walk_stack(None)]
    place, seeds = hashlib.sha256(f"{calls} {operators}".encode()).hexdigest(), str(chosen)
    compared = _compared.setdefault(place, set())
    if seeds in compared or set(chosen) <= {None}:
        return
    try:
        store = dist.distributed_c10d._get_default_store()
        first = store.compare_set(f"headrace/{place}/{len(compared)}", "", seeds).decode()
    except dist.DistError:  # The rank that holds the store has finished.
        first = seeds
    if first != seeds:
        raise ValueError(
            "the ranks order the rows differently before they divide them, so rows would be lost "
            f"and repeated: this rank has the seeds {seeds:.200}, and another {first:.200}. Give "
            "all ranks the same seed, also in hr.set_seed; each rank still draws its own numbers"
        )
    compared.add(seeds)


def tensor_ranks(deepspeed_config: Any) -> int:
    """Among how many ranks DeepSpeed divides each tensor."""
    return int(deepspeed_config.get("tensor_parallel", {}).get("autotp_size") or 1)


def gather(value: Any) -> list[Any]:
    """Every rank's value, in the order of the ranks. All of them must call this."""
    values = [value] * ranks().total
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
