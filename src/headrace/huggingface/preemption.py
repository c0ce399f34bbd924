"""Trainer's just-in-time checkpoint, taken by all ranks at one moment."""

from typing import Any

from transformers.trainer_jit_checkpoint import JITCheckpointCallback

from headrace.torch.ranks import any_rank


def _once_agreed(hook: Any) -> Any:
    def agreed(self: Any, *args: Any, **kwargs: Any) -> None:
        if any_rank(self.jit_manager.is_checkpoint_requested):
            self.jit_manager.is_checkpoint_requested = True
            hook(self, *args, **kwargs)

    return agreed


class JointCheckpoint(JITCheckpointCallback):  # type: ignore[misc]
    """Each rank's SIGTERM starts a timer of its own, so they would save at different steps."""

    def __init__(self, replaced: Any) -> None:
        self.trainer, self.jit_manager = replaced.trainer, replaced.jit_manager

    on_step_begin = _once_agreed(JITCheckpointCallback.on_step_begin)
    on_pre_optimizer_step = _once_agreed(JITCheckpointCallback.on_pre_optimizer_step)
    on_step_end = _once_agreed(JITCheckpointCallback.on_step_end)
    on_epoch_end = _once_agreed(JITCheckpointCallback.on_epoch_end)


def agree_on_checkpoints(callbacks: list[Any]) -> None:
    for index, callback in enumerate(callbacks):
        if type(callback) is JITCheckpointCallback and callback.jit_manager:
            callbacks[index] = JointCheckpoint(callback)
