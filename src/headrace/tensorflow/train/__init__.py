"""`tf.train`: checkpoints of iterators, and Examples."""

from typing import Any

from headrace.tensorflow import messages
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.train.checkpoints import Checkpoint, CheckpointManager, latest_checkpoint

__all__ = ["Checkpoint", "CheckpointManager", "latest_checkpoint"]


def __getattr__(name: str) -> Any:
    if name in messages.NAMES:
        return globals().setdefault(name, messages.classes()[name])
    return out_of_scope(__name__)(name)
