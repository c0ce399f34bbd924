"""Lightning: a callback for ranks whose places in the data differ."""

from typing import Any

from headrace._core.data.extras import require

require("lightning", "lightning")

from lightning.pytorch import Callback  # noqa: E402

from headrace._core.plan.shares import Turns  # noqa: E402
from headrace._core.planner.data_parallel import own_state  # noqa: E402
from headrace.torch import lightning_internals, process_group  # noqa: E402

__all__ = ["RankStates"]

_KEY = "headrace_rank_states"


class RankStates(Callback):  # type: ignore[misc]
    """Saves the training loaders' states of every rank, where Lightning keeps only rank 0's.

    It is needed after `shard` or `shard_batches(partitions=)`, both to save and to resume.
    """

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if states := lightning_internals.loader_states(checkpoint):
            by_rank = process_group.gather(states)
            checkpoint[_KEY] = [list(ranks) for ranks in zip(*by_rank, strict=True)]

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if _KEY in checkpoint:
            ranks = Turns(trainer.world_size, trainer.global_rank)
            own = [own_state(states, ranks) for states in checkpoint[_KEY]]
            lightning_internals.loader_states(checkpoint)[:] = own
