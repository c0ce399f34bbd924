"""The callback that saves and restores a model together with its place in the data."""

import json
import os
import sys
import zipfile
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import keras  # type: ignore[import-untyped]
import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace._core.data.errors import CheckpointError
from headrace._core.plan import random
from headrace._core.plan.random import Draw, Seed
from headrace._core.storage.atomic import AtomicFile
from headrace._core.storage.paths import local_folder
from headrace.keras import internals, processes
from headrace.keras.adapter import Feed, KerasData

_FORMAT = "headrace-keras 1"
_AFRESH = "use another directory to start afresh"


class _Slot(NamedTuple):
    """One array of the training state."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Array], Any]


def _slots(model: Any) -> list[_Slot]:
    # Unlike model.weights, model.variables includes the seed generators.
    variables = [*model.variables, *model.optimizer.variables, *model.metrics_variables]
    slots = [_Slot(variable.path, variable.numpy, variable.assign) for variable in variables]
    return slots + _torch_slots(model) if keras.backend.backend() == "torch" else slots


def _torch_slots(model: Any) -> list[_Slot]:
    """State outside the model's variables. Unseeded dropout draws from torch's own generator."""
    import torch

    from headrace._core.devices.torch_target import as_tensor

    def of_generator(module: Any) -> _Slot:
        return _Slot(
            f"the generator of {module.__name__}",
            lambda: module.get_rng_state().numpy(),
            lambda state: module.set_rng_state(as_tensor(state)),
        )

    def of_buffer(name: str, buffer: Any) -> _Slot:
        return _Slot(
            name, lambda: keras.ops.convert_to_numpy(buffer), lambda a: buffer.copy_(as_tensor(a))
        )

    seed = internals.global_seed_generator().state
    return [
        _Slot(seed.path, seed.numpy, seed.assign),
        *map(of_generator, [torch, torch.cuda] if torch.cuda.is_available() else [torch]),
        *(of_buffer(name, buffer) for name, buffer in model.named_buffers()),
    ]


def _layout(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"


def _check_other_processes(saved: dict[str, Any]) -> None:
    """A run may have been killed after some processes had saved, and before others had."""
    place = [saved.get(key) for key in ("epoch", "step")]
    places = processes.gather([-1 if number is None else number for number in place])
    if any(other != places[0] for other in places):
        raise CheckpointError(
            f"the processes have saved different places, [epoch, step] = {places} with -1 for "
            "none; unless the data is divided by shard, copy one checkpoint.zip to every process, "
            f"or else {_AFRESH}"
        )


class ExactResume(keras.callbacks.Callback):  # type: ignore[misc]
    """Makes `fit` on `dataset.to_keras()` go on exactly where an earlier run was stopped.

    Args:
        directory: Where `checkpoint.zip` is kept. Training resumes from it if it exists.
        save_freq: "epoch" saves once an epoch. A number also saves after that many steps.
        strict: False lets the dataset differ from the saved one, as in `load_state_dict`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        save_freq: int | Literal["epoch"] = "epoch",
        *,
        strict: bool = True,
    ) -> None:
        super().__init__()
        self._directory = local_folder("directory", directory)
        self._strict = checks.flag("strict", strict)
        self._path = os.path.join(self._directory, "checkpoint.zip")
        if isinstance(save_freq, str) and save_freq != "epoch":
            raise ValueError(
                f"save_freq must be 'epoch' or a number of steps, got {checks.brief(save_freq)}"
            )
        every_epoch = isinstance(save_freq, str)
        self._interval = sys.maxsize if every_epoch else checks.integer("save_freq", save_freq, 1)

    def on_train_begin(self, logs: Any = None) -> None:
        feed, validation = internals.data_of_fit(sys._getframe())
        if not isinstance(feed, Feed):
            raise TypeError(
                "ExactResume needs to know the place in the data; give fit dataset.to_keras()"
            )
        os.makedirs(self._directory, exist_ok=True)
        self._feed, self._validation = (
            feed,
            validation if isinstance(validation, KerasData) else None,
        )
        self._seeds: dict[str, list[Seed]] = {
            "validation": list(self._validation._plan.seeds) if self._validation else [],
            "training": list(feed.plan.seeds),
        }
        self._epoch: int | None = None
        self._resumed_epoch: int | None = None
        self._saved_step = 0
        self._mid_epoch_arrays: list[Array] | None = None
        if internals.is_tensorflow():  # That back end makes its variables only in the first step.
            internals.build(self.model, next(feed.get_tf_iterator()))
        try:
            loaded = self._load() if os.path.exists(self._path) else None
            _check_other_processes(loaded[0] if loaded else {})  # Restoring may need them all.
            if loaded:
                self._restore(*loaded)
        except CheckpointError as error:
            raise CheckpointError(f"{self._path}: {error}") from None
        feed.before_step = self._before_step

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._epoch is None and self._resumed_epoch is not None:
            internals.set_first_epoch(self.model, None)  # Or it would hold for later calls too.
            if epoch != self._resumed_epoch:
                raise CheckpointError(
                    f"{self._path} is in epoch {self._resumed_epoch}, but fit starts at epoch "
                    f"{epoch}; leave initial_epoch out, or {_AFRESH}"
                )
        self._epoch = epoch

    def _before_step(self, step: int) -> Callable[[], None] | None:
        """Saves are made just before a step, so a resumed epoch always has a step left.

        Keras needs that, and by then every other callback has finished with the previous step.
        """
        if self._mid_epoch_arrays is not None:
            # Since on_train_begin, metrics were reset and schedulers began the epoch a second time.
            self._assign(self._mid_epoch_arrays)
            self._mid_epoch_arrays, self._saved_step = None, step
            return None
        if step and step - self._saved_step < self._interval:
            return None
        self._saved_step = step
        place = self._place(self._epoch, step)
        return lambda: self._save(place)

    def on_train_end(self, logs: Any = None) -> None:
        if self._epoch is None:
            internals.set_first_epoch(self.model, None)
            if self._resumed_epoch is not None and self.params.get("verbose"):
                print(
                    f"fit took no step, since {self._path} has finished {self._resumed_epoch} "
                    f"epochs; ask for more epochs, or {_AFRESH}"
                )
        elif not self._feed.mid_epoch:  # Otherwise the last checkpoint is the one to go on from.
            self._save(self._place(self._epoch + 1, None))
        del self._feed, self._validation, self._mid_epoch_arrays

    def _place(self, epoch: int | None, step: int | None) -> dict[str, Any]:
        """`step` is None between epochs."""
        return {
            "format": _FORMAT,
            "epoch": epoch,
            "step": step,
            "steps_per_epoch": self._steps_per_epoch(),
            "iterator": self._feed.state_dict(),
            # Validation uses up epochs too, also of seeds that it shares with training.
            "seeds": {
                name: [(seed.value, seed.next_epochs.get(self._counter(name), 0)) for seed in seeds]
                for name, seeds in self._seeds.items()
            },
        }

    def _counter(self, name: str) -> str:
        return (
            self._validation._counter
            if name == "validation" and self._validation
            else self._feed.counter
        )

    def _steps_per_epoch(self) -> int | None:
        steps = self._feed.call.steps_per_epoch
        return None if steps is None else int(steps)

    def _save(self, place: dict[str, Any]) -> None:
        layouts = []
        with AtomicFile(self._path) as draft, zipfile.ZipFile(draft.file, "w") as archive:
            for index, slot in enumerate(_slots(self.model)):
                array = np.asarray(slot.read())
                layouts.append(_layout(array))
                archive.writestr(str(index), array.tobytes())
            archive.writestr("state.json", json.dumps({**place, "arrays": layouts}))

    def _load(self) -> tuple[dict[str, Any], list[bytes]]:
        with open(self._path, "rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    if any(entry.compress_type for entry in archive.infolist()):
                        raise ValueError("it is compressed")
                    saved = json.loads(archive.read("state.json"))
                    if saved["format"] != _FORMAT:
                        raise ValueError(f"its format is {checks.brief(saved['format'])}")
                    return saved, [archive.read(str(i)) for i in range(len(saved["arrays"]))]
            except MemoryError:
                raise
            except Exception as error:  # zipfile has many kinds of error for a damaged file.
                raise CheckpointError(
                    f"it is damaged or was not written by ExactResume ({error}); {_AFRESH}"
                ) from None

    def _restore(self, saved: dict[str, Any], contents: list[bytes]) -> None:
        slots = _slots(self.model)
        if len(slots) != len(contents):
            raise CheckpointError(
                f"it has {len(contents)} arrays and this model has {len(slots)}; use the same "
                f"model, optimiser, metrics and back end, or {_AFRESH}"
            )
        arrays = []
        for slot, layout, content in zip(slots, saved["arrays"], contents, strict=True):
            current = np.asarray(slot.read())
            if layout != _layout(current):
                raise CheckpointError(
                    f"it has {layout} for {slot.name}, which is {_layout(current)} in this model; "
                    f"build the same model, or {_AFRESH}"
                )
            arrays.append(np.frombuffer(content, current.dtype).reshape(current.shape))
        if saved["steps_per_epoch"] != self._steps_per_epoch():
            raise CheckpointError(
                f"it was saved with steps_per_epoch={saved['steps_per_epoch']}, and fit has "
                f"{self._steps_per_epoch()}; give the same, or {_AFRESH}"
            )
        epoch, step = saved["epoch"], saved["step"]
        if not self._feed.resume(saved["iterator"], step or 0, strict=self._strict):
            epoch, step = epoch + 1, None  # Keras cannot end an epoch without a step.
        for name, seeds in self._seeds.items():
            if len(seeds) == len(saved["seeds"][name]):  # The validation data may have changed.
                draws = dict(zip(seeds, (Draw(*one) for one in saved["seeds"][name]), strict=True))
                # Keras may yet divide the validation data, as it did the training data.
                for counter in {self._counter(name), self._feed.counter}:
                    random.rewind_epochs(draws, counter, used=False)
        self._assign(arrays)
        self._mid_epoch_arrays = None if step is None else arrays
        self._resumed_epoch = epoch
        internals.set_first_epoch(self.model, self._resumed_epoch)

    def _assign(self, arrays: list[Array]) -> None:
        for slot, array in zip(_slots(self.model), arrays, strict=True):
            slot.write(array.copy())  # The back end may keep the memory, and train in it.
