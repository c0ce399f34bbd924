"""Keras on several processes."""

import itertools
import sys
import zlib
from typing import Any

import keras  # type: ignore[import-untyped]
import numpy as np

from headrace._core.data import nest
from headrace._core.plan.node import Node
from headrace._core.plan.shares import Turns
from headrace._core.planner.data_parallel import check_divided, own_batches, with_equal_slices
from headrace._core.run.opening import peek
from headrace._core.state.fingerprint import Fingerprint
from headrace.keras.internals import unsupported


def own_part(plan: Node, purpose: str) -> Node:
    """Keras takes each batch of ours as this process's share, so make it one."""
    distribution, is_torch = keras.distribution.distribution(), keras.backend.backend() == "torch"
    if purpose == "predict":  # Its outputs are never joined across processes.
        return plan
    if distribution is None:
        if is_torch:  # Keras trains data-parallel there whenever a process group exists.
            check_divided(plan, _torch_processes())
        return plan
    if not distribution.auto_shard_dataset or distribution.num_processes == 1:
        return plan
    if not hasattr(distribution, "num_data_shards"):
        unsupported("its distributions do not say how the data is divided among processes")
    if distribution.num_data_shards == 1:
        return plan
    if plan.facts.shards:
        return with_equal_slices(plan, "keras.distribution")
    if len({signature for (signature,) in gather([_signature(plan)])}) > 1:
        raise ValueError(
            "the processes have different datasets, which cannot be divided among them; give all "
            "the same data and seeds, or pass auto_shard_dataset=False to the distribution to "
            "train each on the whole of its own"
        )
    ranks = Turns(distribution.num_data_shards, distribution.data_shard_id)
    return with_equal_slices(own_batches(plan, ranks, "keras.distribution"), "keras.distribution")


def _signature(plan: Node) -> int:
    """Differs between processes whose operators, files or first source rows differ."""
    sources = [node for node in plan.walk() if not node.inputs and node.facts.indexed]
    rows = [block.elements()[0] for node in sources for block in itertools.islice(peek(node), 8)]
    leaves = [x for x in nest.flatten(tuple(rows))[0] if isinstance(x, np.ndarray | np.generic)]
    numbers = b"".join(leaf.tobytes() for leaf in leaves if not leaf.dtype.hasobject)
    return zlib.crc32(Fingerprint.of(plan).digest.encode() + numbers) >> 1


def _torch_processes() -> int:
    dist = sys.modules["torch"].distributed
    return int(dist.get_world_size()) if dist.is_available() and dist.is_initialized() else 1


def gather(numbers: list[int]) -> list[Any]:
    """The numbers of each process that trains together with this one. All must call this."""
    backend, distribution = keras.backend.backend(), keras.distribution.distribution()
    if backend == "torch" and (count := _torch_processes()) > 1:
        gathered = [numbers] * count
        sys.modules["torch"].distributed.all_gather_object(gathered, numbers)
        return gathered
    if backend == "jax" and distribution is not None and distribution.num_processes > 1:
        from jax.experimental import multihost_utils

        return list(multihost_utils.process_allgather(np.array(numbers, np.int32)).tolist())
    return [numbers]
