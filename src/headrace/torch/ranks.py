"""Agreement among the ranks of `torch.distributed`."""

import torch
import torch.distributed as dist

from headrace._core.data import checks


def any_rank(has_rows: bool) -> bool:
    """Whether `has_rows` is true on any rank of the default process group: the `agree` of
    `shard_batches`. Every rank must call it. Without a process group it returns `has_rows`.
    """
    has_rows = checks.flag("has_rows", has_rows)
    if not (dist.is_available() and dist.is_initialized()):
        return has_rows
    # The CPU if the group serves it, since reading from an accelerator waits for its work.
    devices = [entry.partition(":")[0] for entry in dist.get_backend_config().split(",")]
    flag = torch.tensor([int(has_rows)], device="cpu" if "cpu" in devices else devices[0])
    dist.all_reduce(flag, dist.ReduceOp.MAX)
    return bool(flag.item())
