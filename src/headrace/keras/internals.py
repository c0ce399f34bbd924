"""Every dealing with Keras's private parts.

Keras's `EpochIterator` drives a data adapter in ways that lose data: it caps every epoch at the
length of the first, drops `class_weight`, overshoots `steps_per_epoch` and reads ahead. It has no
hook for any of this, so we find it in the calling frame and replace its loop over one epoch.
"""

# mypy: disable-error-code="import-untyped"
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import keras


def unsupported(change: str) -> NoReturn:
    raise RuntimeError(
        f"headrace cannot feed Keras {keras.__version__}: {change}; install keras==3.16.*"
    )


try:
    from keras.src.random.seed_generator import global_seed_generator
    from keras.src.trainers.data_adapters.data_adapter import DataAdapter
    from keras.src.trainers.data_adapters.data_adapter_utils import super_batch_iterator
    from keras.src.trainers.epoch_iterator import EpochIterator
except ImportError as error:
    unsupported(str(error))

__all__ = ["DataAdapter", "global_seed_generator", "super_batch_iterator"]


class Call(NamedTuple):
    """What `fit`, `evaluate` or `predict` was given along with the data."""

    purpose: str  # The method's name, or "validation".
    y: Any
    sample_weight: Any
    batch_size: int | None
    class_weight: Any
    steps_per_epoch: int | None
    steps_per_execution: int


def take_over(frame: FrameType, make_feed: Callable[[Call], Any]) -> None:
    """If `frame` is making an EpochIterator, have it take its steps from a new feed."""
    if frame.f_code is not EpochIterator.__init__.__code__ or frame.f_back is None:
        return
    given, method = frame.f_locals, frame.f_back
    replaced = ("_enumerate_iterator", "_get_iterator", "_interrupted_warning", "reset")
    missing = [name for name in Call._fields[1:] if name not in given]
    missing += [name for name in replaced if not hasattr(EpochIterator, name)]
    if missing:
        unsupported(f"its EpochIterator lacks {', '.join(missing)}")
    purpose = method.f_code.co_name
    if purpose == "fit" and "epoch_iterator" in method.f_locals:
        purpose = "validation"
    feed = make_feed(Call(purpose, *(given[name] for name in Call._fields[1:])))
    owner = given["self"]
    # No cycle may keep the owner: its end, when the method returns, is what stops our threads.
    on_device = weakref.WeakMethod(owner._get_iterator)

    def enumerate_steps() -> Iterator[tuple[int, int, Iterator[Any]]]:
        for first, last in feed.epoch():
            yield first, last, iter(on_device()())  # type: ignore[misc]

    owner.data_adapter = feed
    owner._enumerate_iterator = enumerate_steps
    owner._interrupted_warning = lambda: None  # The feed knows better when the data ran out.
    owner.reset = feed.reset
    weakref.finalize(owner, feed.close)


def data_of_fit(frame: FrameType | None) -> tuple[Any, Any]:
    """The adapter and the validation data of the `fit` that `frame` was called from."""
    while frame:
        if frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_locals:
            return frame.f_locals["epoch_iterator"].data_adapter, frame.f_locals.get("val_x")
        frame = frame.f_back
    unsupported("the callback was not called from its fit")


def set_first_epoch(model: Any, epoch: int | None) -> None:
    """Override `initial_epoch`, which `fit` reads just after `on_train_begin`."""
    if not hasattr(model, "_initial_epoch"):
        unsupported("its models lack _initial_epoch")
    model._initial_epoch = epoch
