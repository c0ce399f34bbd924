"""Telling which framework a device belongs to, without importing the other."""

import sys
from typing import Any

from headrace._core.data.checks import brief
from headrace._core.data.extras import require
from headrace._core.devices.target import Target


def resolve_device(name: str, device: Any, *, single: bool = False, num_shards: int = 0) -> Target:
    """`num_shards` is the number of ranks among which the elements to be sent were divided."""
    torch = require("torch", "torch") if isinstance(device, str) else sys.modules.get("torch")
    if torch and isinstance(device, str | torch.device | torch.Tensor):
        from headrace._core.devices.torch_target import torch_target

        found = torch_target(name, device)
        return found.bound() if single else found
    if "jax" in sys.modules:
        from headrace._core.devices.jax_target import jax_target

        if target := jax_target(name, device, single=single, num_shards=num_shards):
            return target
    raise TypeError(
        f"{name} must be a torch device or its name, such as 'cuda:0', a JAX device"
        f"{'' if single else ' or sharding'}, or an array on one; got {brief(device)}"
    )
