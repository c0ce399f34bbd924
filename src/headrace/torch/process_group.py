"""This process among those of `torch.distributed`. Without a group, it is the only one."""

from typing import Any

import torch.distributed as dist

from headrace._core.plan.shares import Turns


def ranks() -> Turns:
    if dist.is_available() and dist.is_initialized():
        return Turns(dist.get_world_size(), dist.get_rank())
    return Turns(1, 0)


def tensor_ranks(deepspeed_config: Any) -> int:
    """Among how many ranks DeepSpeed divides each tensor."""
    return int(deepspeed_config.get("tensor_parallel", {}).get("autotp_size") or 1)


def gather(value: Any) -> list[Any]:
    """Every rank's value, in the order of the ranks. All of them must call this."""
    values = [value] * ranks().total
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
