"""Operators that take each row from one of several inputs: by chance, or as told."""

import bisect
from abc import abstractmethod
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError, ending
from headrace._core.data.spec import TensorSpec, common_spec, describe
from headrace._core.ops.combining.peekable import Peekable, serve
from headrace._core.plan import random
from headrace._core.plan.facts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Combiner, Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import open_cursor
from headrace._core.run.snapshot import START

_FEWEST_CHOICES = 8
_MOST_FRUITLESS_CHOICES = 10_000_000


@frozen
class _Select(Combiner):
    """The last input may be a guide, which has one element for each choice."""

    stop_on_empty: bool

    @property
    def has_guide(self) -> bool:
        return True

    @property
    def datasets(self) -> tuple[Node, ...]:
        return self.sources[:-1] if self.has_guide else self.sources

    def declare(self, facts: Facts) -> Facts:
        infinite = all(source.cardinality == INFINITE_CARDINALITY for source in self.sources)
        return facts._replace(
            may_fail=facts.may_fail or self.has_guide,
            endless=all(source.facts.endless for source in self.sources),
            spec_is_known=all(source.facts.spec_is_known for source in self.datasets),
        ).sized(INFINITE_CARDINALITY if infinite else UNKNOWN_CARDINALITY)

    def check(self) -> None:
        self.known_leaves()

    def arguments(self) -> str:
        return f"stop_on_empty_dataset={self.stop_on_empty}"

    def spec(self) -> Any:
        return common_spec(self.operator, [source.spec() for source in self.datasets])


class _SelectCursor(Cursor):
    """A choice that finds its input exhausted is used up, and that input is then left out."""

    def __init__(self, context: Context, node: _Select) -> None:
        divided = context.one_of(len(node.datasets))
        super().__init__(context, *(open_cursor(source, divided) for source in node.inputs))
        self._max_bytes = divided.block_bytes
        self._sources = list(map(Peekable, self.inputs))
        self._guide = self._sources[-1] if node.has_guide else None
        self._stop_on_empty = node.stop_on_empty
        self._live = np.ones(len(node.datasets), bool)
        self._step = 0
        self._most_rows = _FEWEST_CHOICES
        # Kept up to date, so that a block costs no Python for the inputs that it leaves alone.
        self._exhausted: tuple[int, ...] = ()
        self._places = [START] * len(self._sources)

    @abstractmethod
    def _choose(self, wanted: int, guidance: Block | None) -> Indices | Exception | None:
        """At least one of the next choices, the error that stands in place of one, or the end."""

    def _produce(self, wanted: int) -> Block | None:
        if not (self._live.all() if self._stop_on_empty else self._live.any()):
            return None
        wanted = min(wanted, self.context.block_rows, self._most_rows)
        guidance = None
        if self._guide:
            if not self._guide.fetch(wanted):
                return None
            guidance = self._guide.waiting
        if guidance and 0 in guidance.errors:
            choices: Indices | Exception | None = guidance.errors[0]
        else:
            choices = self._choose(wanted, guidance)
        if choices is None:
            return None
        if isinstance(choices, Exception):
            self._use_choices(1)
            return Block.of_error(choices)
        possible = np.flatnonzero(self._live[choices])
        block = serve(self._sources, choices[possible], self._max_bytes)
        for number in set(choices[possible].tolist()):
            self._places[number] = self._sources[number].snapshot()
        if block.rows == len(possible):
            self._use_choices(len(choices))
            self._most_rows = max(self._most_rows, 16 * len(choices))
        else:
            unserved = int(possible[block.rows])
            if is_exhausted := self._sources[choices[unserved]].is_exhausted:
                self._retire(int(choices[unserved]))
            if used := unserved + is_exhausted:
                self._use_choices(used)
            # Choices after an input's end are wasted, so small inputs get few at a time.
            self._most_rows = max(_FEWEST_CHOICES, 2 * unserved)
        return block

    def _retire(self, number: int) -> None:
        self._live[number] = False
        at = bisect.bisect(self._exhausted, number)
        self._exhausted = (*self._exhausted[:at], number, *self._exhausted[at:])

    def _use_choices(self, count: int) -> None:
        self._step += count
        if self._guide:
            self._guide.take(count)
            self._places[-1] = self._guide.snapshot()

    def _bookmark(self) -> Any:
        return self._step, self._exhausted, tuple(self._places)

    def _resume(self, bookmark: Any) -> None:
        self._step, self._exhausted, places = bookmark
        self._live[list(self._exhausted)] = False
        for source, place in zip(self.inputs, places, strict=True):
            source.restore(place)
        self._places = [source.snapshot() for source in self.inputs]


@frozen
class Sample(_Select):
    weights: list[float] | None  # None if a guide gives them.
    seed: random.Seed

    operator = "sample_from_datasets"

    @property
    def has_guide(self) -> bool:
        return self.weights is None

    def declare(self, facts: Facts) -> Facts:
        return super().declare(facts).ordered_by(self.seed)

    def arguments(self) -> str:
        return f"weights={self.weights}, {self.seed}, {super().arguments()}"

    def stream(self, context: Context) -> Cursor:
        return _SampleCursor(context, self)


class _SampleCursor(_SelectCursor):
    def __init__(self, context: Context, node: Sample) -> None:
        super().__init__(context, node)
        self._weights = node.weights and np.array(node.weights)
        self._key = random.derive(context.key(node.seed), *b"sample")

    def _choose(self, wanted: int, guidance: Block | None) -> Indices | Exception | None:
        weights: Any = self._weights
        if guidance is not None:
            wanted = 1
            try:
                weights = checks.weights("weights", guidance.slice(0, 1).elements()[0])
                if len(weights) != len(self._live):
                    raise ValueError(f"there are {len(self._live)} datasets, got {weights}")
            except (TypeError, ValueError) as error:
                return DataError(f"element {self._step} of the dataset of weights: {error}")
        edges = np.cumsum(np.where(self._live, weights, 0.0))
        if not edges[-1]:
            return None
        points = random.uniform(self._key, self._step, wanted)
        return np.searchsorted(edges / edges[-1], points, side="right")


class Choose(_Select):
    operator = "choose_from_datasets"
    needs_whole_input = True

    def check(self) -> None:
        super().check()
        if self.sources[-1].facts.spec_is_known:
            spec = self.sources[-1].spec()
            is_integer = type(spec) is TensorSpec and np.dtype(spec.dtype).kind in "iu"
            if not is_integer or spec.shape:
                raise TypeError(f"choice_dataset must hold integer scalars, got {describe(spec)}")

    def stream(self, context: Context) -> Cursor:
        return _ChooseCursor(context, self)


class _ChooseCursor(_SelectCursor):
    def __init__(self, context: Context, node: Choose) -> None:
        super().__init__(context, node)
        self._choices_may_be_endless = node.inputs[-1].cardinality < 0
        self._fruitful_step = 0

    def _resume(self, bookmark: Any) -> None:
        super()._resume(bookmark)
        self._fruitful_step = self._step

    def _produce(self, wanted: int) -> Block | None:
        fruitless = self._step - self._fruitful_step
        if self._choices_may_be_endless and fruitless >= _MOST_FRUITLESS_CHOICES:
            self._live[:], self._exhausted = False, tuple(range(len(self._live)))
            self._fruitful_step = self._step
            error = DataError(
                f"{_MOST_FRUITLESS_CHOICES:,} elements of choice_dataset in a row named only "
                "exhausted datasets; pass stop_on_empty_dataset=True, or end the choices with take"
            )
            return Block.of_error(ending(error))
        wanted = max(wanted, fruitless // 64)  # One at a time, the limit would be minutes away.
        block = super()._produce(wanted)
        if block is not None and block.rows:
            self._fruitful_step = self._step
        return block

    def _choose(self, wanted: int, guidance: Block | None) -> Indices | Exception | None:
        assert guidance is not None
        usable = guidance.slice(0, min(wanted, guidance.rows, *guidance.errors))
        count = len(self._live)
        numbers = usable.columns[0] if usable.structure.is_leaf() else None
        if not (
            isinstance(numbers, np.ndarray) and numbers.dtype.kind in "iu" and numbers.ndim == 1
        ):
            numbers = np.array([x if isinstance(x, np.integer) else -1 for x in usable.elements()])
        wrong = np.flatnonzero((numbers < 0) | (numbers >= count))
        if len(wrong) and wrong[0] == 0:
            return DataError(
                f"element {self._step} of choice_dataset must be an integer from 0 to {count - 1}, "
                f"got {checks.brief(usable.elements()[0])}"
            )
        return numbers[: wrong[0] if len(wrong) else None].astype(np.int64)
