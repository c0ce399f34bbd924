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
    from keras.src.trainers.data_adapters import data_adapter_utils
    from keras.src.trainers.data_adapters.data_adapter import DataAdapter
    from keras.src.trainers.epoch_iterator import EpochIterator
except ImportError as error:
    unsupported(str(error))

__all__ = ["DataAdapter", "global_seed_generator"]


def super_batches(batches: Iterator[Any], size: int) -> Any:
    if not hasattr(data_adapter_utils, "super_batch_iterator"):
        unsupported("it lacks super_batch_iterator")
    return data_adapter_utils.super_batch_iterator(batches, size)


class Call(NamedTuple):
    """What `fit`, `evaluate` or `predict` was given along with the data."""

    purpose: str  # The method's name, or "validation".
    y: Any
    sample_weight: Any
    batch_size: int | None
    class_weight: Any
    steps_per_epoch: int | None
    steps_per_execution: int


def is_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def _caller(frame: FrameType | None, owner: Any) -> tuple[FrameType, str]:
    """The model's method that is making `owner`, beyond its constructors, and for what purpose."""
    while frame and frame.f_locals.get("self") is owner:
        frame = frame.f_back
    if frame is None or frame.f_code.co_name not in ("fit", "evaluate", "predict"):
        unsupported("its EpochIterator is made outside fit, evaluate and predict")
    if frame.f_code.co_name != "fit":
        return frame, frame.f_code.co_name
    if "epoch_iterator" not in frame.f_code.co_varnames:
        unsupported("its fit lacks epoch_iterator")
    return frame, "validation" if "epoch_iterator" in frame.f_locals else "fit"


def attach_feed(frame: FrameType, make_feed: Callable[[Call], Any]) -> None:
    """If `frame` is making an EpochIterator, have it take its steps from a new feed."""
    if frame.f_code is not EpochIterator.__init__.__code__:
        return
    given = frame.f_locals
    replaced = ("_enumerate_iterator", "_get_iterator", "_interrupted_warning", "reset")
    missing = [name for name in Call._fields[1:] if name not in given]
    missing += [name for name in replaced if not hasattr(EpochIterator, name)]
    if missing:
        unsupported(f"its EpochIterator lacks {', '.join(missing)}")
    owner = given["self"]
    method, purpose = _caller(frame, owner)
    if is_tensorflow() and method.f_locals["self"].distribute_strategy.num_replicas_in_sync > 1:
        raise ValueError(
            "to_keras cannot feed a tf.distribute strategy of several replicas; train on one "
            "device, or with keras.distribution on the jax or torch back end"
        )
    feed = make_feed(Call(purpose, *(given[name] for name in Call._fields[1:])))
    # No cycle may keep the owner: its end, when the method returns, is what stops our threads.
    on_device = weakref.WeakMethod(owner._get_iterator)

    def enumerate_steps() -> Iterator[tuple[int, int, Iterator[Any]]]:
        for first, last in feed.epoch():
            batches = feed.get_tf_iterator() if is_tensorflow() else on_device()()  # type: ignore[misc]
            yield first, last, iter(batches)

    owner.data_adapter = feed
    owner._enumerate_iterator = enumerate_steps
    owner._interrupted_warning = lambda: None  # The feed knows better when the data ran out.
    owner.reset = feed.reset
    weakref.finalize(owner, feed.close)


def data_of_fit(frame: FrameType | None) -> tuple[Any, Any]:
    """The adapter and the validation data of the `fit` that `frame` was called from."""
    while frame:
        if frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_locals:
            if "val_x" not in frame.f_code.co_varnames:
                unsupported("its fit lacks val_x")
            return frame.f_locals["epoch_iterator"].data_adapter, frame.f_locals.get("val_x")
        frame = frame.f_back
    unsupported("the callback was not called from its fit")


def build(model: Any, batch: Any) -> None:
    """Make the variables of a model, its optimiser and its metrics, without taking a step."""
    if not hasattr(model, "_symbolic_build"):
        unsupported("its models lack _symbolic_build")
    with model.distribute_strategy.scope():
        model._symbolic_build(data_batch=batch)


def set_first_epoch(model: Any, epoch: int | None) -> None:
    """Override `initial_epoch`, which `fit` reads just after `on_train_begin`."""
    if not hasattr(model, "_initial_epoch"):
        unsupported("its models lack _initial_epoch")
    model._initial_epoch = epoch
