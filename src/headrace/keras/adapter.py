"""What `Dataset.to_keras` returns, and the loop that feeds Keras from it."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import keras  # type: ignore[import-untyped]

from headrace import iterator
from headrace._core.data import checks
from headrace._core.data.origins import Origins
from headrace._core.ops.to_device import Convert
from headrace._core.plan import random
from headrace._core.plan.facts import INFINITE_CARDINALITY
from headrace._core.plan.node import Node
from headrace._core.run.epochs import counter_of
from headrace.feature_column.encoding import encodable_columns
from headrace.keras import internals, processes
from headrace.keras.batches import as_tf_tensor, checked_class_weight, prepare

if TYPE_CHECKING:
    from headrace._core.stats.profile import Profile
    from headrace._core.stats.sources import Origin

_STEPS_ARGUMENT = {"fit": "steps_per_epoch", "validation": "validation_steps"}


class _Latest:
    """What a feed has read last, for its `KerasData`."""

    elements: iterator.Iterator | None = None
    origins: Sequence[Origins] = ()

    def __reduce__(self) -> Any:
        return _Latest, ()  # An iterator cannot be copied.


class KerasData(internals.DataAdapter):  # type: ignore[misc]
    """A dataset for `fit`, `evaluate` and `predict`. Each call reads it through its own `Feed`."""

    def __init__(self, plan: Node, feature_columns: Any, class_weight: Any) -> None:
        if keras.backend.backend() not in ("jax", "tensorflow", "torch"):
            raise RuntimeError(
                "to_keras needs the jax, tensorflow or torch back end, got "
                f"{keras.backend.backend()!r}; set KERAS_BACKEND before importing keras"
            )
        if feature_columns is not None:
            feature_columns = encodable_columns("feature_columns", feature_columns)
        self._plan = plan
        self._length = plan.length  # Of the latest call, which may leave out a short batch.
        self._counter = counter_of(plan)  # Also of the latest call, which may divide the data.
        self._columns = feature_columns
        self._class_weight = checked_class_weight(class_weight)
        self._latest = _Latest()

    def stats(self) -> "Profile":
        """The times and counts of each stage and source, in the call that read these data last."""
        return (self._latest.elements or iterator.Iterator(self._plan)).stats()

    def origins(self) -> list["Origin"]:
        """The `source` and `row` of each row in the latest step's batch, as in a callback.

        With `steps_per_execution`, they are those of all batches of the latest execution.
        """
        elements, batches = self._latest.elements, self._latest.origins
        if elements is None:
            return []
        return [row for batch in batches for row in elements._account.namer.of_element(batch)]

    @property
    def num_batches(self) -> int | None:
        # This is the first thing that Keras asks of an adapter.
        internals.attach_feed(sys._getframe(1), self._feed)
        return self._length

    def _feed(self, call: internals.Call) -> "Feed":
        for name in ("y", "sample_weight"):
            if getattr(call, name) is not None:
                raise ValueError(
                    f"{name} cannot be given beside a dataset; make its elements (features, "
                    "labels) or (features, labels, sample_weight)"
                )
        # Validation inherits the batch_size of training data, which may be arrays.
        if call.batch_size is not None and call.purpose != "validation":
            raise ValueError(
                f"batch_size={call.batch_size} cannot be given beside a dataset; call batch on it"
            )
        steps_argument = _STEPS_ARGUMENT.get(call.purpose, "steps")
        if call.steps_per_epoch is not None:
            checks.integer(steps_argument, call.steps_per_epoch, 1)
        elif self._plan.cardinality == INFINITE_CARDINALITY:
            raise ValueError(
                f"the dataset never ends; give {steps_argument}, or end it with take, a count "
                "for repeat, or num_epochs=1"
            )
        class_weight = checked_class_weight(call.class_weight)
        if class_weight and self._class_weight:
            raise ValueError("class_weight was given to both to_keras and fit; give it once")
        convert = functools.partial(
            prepare,
            columns=self._columns,
            class_weight=class_weight or self._class_weight,
            features_only=call.purpose == "predict",
        )
        plan = processes.own_part(self._plan, call.purpose)
        self._length, self._counter = plan.length, counter_of(plan)
        return Feed(Convert(plan, "to_keras", convert), call, self._latest)

    def _bypassed(self, *_: Any, **__: Any) -> None:
        internals.unsupported("it reads an adapter in a way that could lose batches")

    get_numpy_iterator = get_jax_iterator = get_tf_dataset = get_torch_dataloader = _bypassed


class Feed(internals.DataAdapter):  # type: ignore[misc]
    """The batches of one call. It never reads ahead, so what it has read has been consumed.

    A pass is one epoch of the dataset. With `steps_per_epoch`, it spans several of Keras's epochs.
    """

    def __init__(self, plan: Node, call: internals.Call, latest: _Latest) -> None:
        self.plan, self.call, self.counter = plan, call, counter_of(plan)
        # Told of a step before its batches are read. What it returns is called once they exist.
        self.before_step: Callable[[int], Callable[[], None] | None] = lambda step: None
        self.mid_epoch = False
        self._pass: iterator.Iterator | None = None
        self._latest = latest
        self._newest = iterator.Iterator(plan)  # The last pass, also once it is closed.
        self._first_step = 0
        self._batches: list[Any] | None = None
        self._may_be_probed = True

    def epoch(self) -> Iterator[tuple[int, int]]:
        """The first and last step of each execution, whose batches Keras then asks for."""
        step, self._first_step = self._first_step, 0
        limit = self.call.steps_per_epoch
        self.mid_epoch = True
        while limit is None or step < limit:
            wanted = self.call.steps_per_execution
            wanted = wanted if limit is None else min(wanted, limit - step)
            on_batches = self.before_step(step)
            # Only what follows tells a probe from a real first step: it gets its epoch on trial.
            trial = (
                random.peek_epochs(self.plan.seeds, self.counter) if self._may_be_probed else None
            )
            self._batches = self._read(wanted) if step else self._read_first(wanted)
            if not self._batches:
                self.close()
                break
            if on_batches:
                on_batches()
            if trial is not None:
                random.rewind_epochs(trial, self.counter, used=False)
            count = len(self._batches)
            yield step, step + count - 1
            if trial is not None:
                random.claim_epochs(self.plan.seeds, self.counter, trial)
                self._may_be_probed = False
            step += count
        if self.call.purpose != "fit":
            self.close()
        self.mid_epoch = False

    def _read(self, count: int) -> list[Any]:
        self._pass = self._pass or self._new_pass()
        self._pass._epoch.use()  # A pass of one step is no look.
        batches, origins = [], []
        try:
            for batch in itertools.islice(self._pass, count):
                batches.append(batch)
                origins.append(self._pass._latest_origins())
        except BaseException:
            self.close()
            raise
        if batches:
            self._latest.elements, self._latest.origins = self._pass, origins
        return batches

    def _new_pass(self) -> iterator.Iterator:
        earlier, self._newest = self._newest, iterator.Iterator(self.plan)
        self._newest._count_on_from(earlier)
        return self._newest

    def _read_first(self, count: int) -> list[Any]:
        if self._pass and (batches := self._read(count)):
            return batches
        self.close()  # The pass ended together with the previous epoch.
        return self._not_empty(self._read(count))

    def _not_empty(self, batches: list[Any]) -> list[Any]:
        if not batches:
            raise ValueError(
                f"the dataset for {self.call.purpose} has no batches; check its files and filters, "
                "and that drop_remainder does not drop every row"
            )
        return batches

    def state_dict(self) -> dict[str, Any]:
        return (self._pass or iterator.Iterator(self.plan)).state_dict()

    def resume(self, state_dict: dict[str, Any], step: int, *, strict: bool) -> bool:
        """Make the next epoch start at `step`, from the saved place.

        False if a changed dataset has no batch left there. The next epoch then starts at step 0.
        """
        self.close()
        self._pass = self._new_pass()
        self._pass.load_state_dict(state_dict, strict=strict)
        if step and not strict:
            try:
                self._pass._refill()  # It reads a batch, but delivers none.
            except StopIteration:
                return False
        self._first_step = step
        return True

    def reset(self) -> None:
        """Keras calls this after its probe, and before each validation."""
        self.close()
        self._may_be_probed = False

    def close(self) -> None:
        current, self._pass, self._batches = self._pass, None, None
        if current:
            current.close()

    @property
    def num_batches(self) -> int | None:
        return self.plan.length

    def get_numpy_iterator(self) -> Iterator[Any]:
        if self._batches is not None:
            return iter(self._batches)
        with iterator.Iterator(self.plan, epoch=0) as probe:  # A named epoch is not used up.
            return iter(self._not_empty(list(itertools.islice(probe, 1))))

    def get_jax_iterator(self, super_batch: int | None = None) -> Any:
        batches = self.get_numpy_iterator()
        return internals.super_batches(batches, super_batch) if super_batch else batches

    def get_tf_dataset(self) -> Any:
        """Keras insists on one to distribute, but takes its steps from `get_tf_iterator`."""
        return sys.modules["tensorflow"].data.Dataset.range(0).batch(1)

    def get_tf_iterator(self) -> Iterator[Any]:
        def convert(leaf: Any) -> Any:
            return None if leaf is None else as_tf_tensor(leaf)

        return (keras.tree.map_structure(convert, batch) for batch in self.get_numpy_iterator())

    def get_torch_dataloader(self) -> Iterator[Any]:
        # A real DataLoader would draw a seed from torch's global generator, and so change dropout.
        def convert(leaf: Any) -> Any:
            return None if leaf is None else keras.ops.convert_to_tensor(leaf)

        return (keras.tree.map_structure(convert, batch) for batch in self.get_numpy_iterator())
