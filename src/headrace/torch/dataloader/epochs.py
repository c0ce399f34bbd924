"""A loader's seed and its place in its epochs, and the state that holds them."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from headrace._core.data import checks
from headrace._core.data.errors import CheckpointError
from headrace._core.plan.random import derive
from headrace.torch import process_group
from headrace.torch.dataloader import generators
from headrace.torch.dataloader.samplers import Order, SamplerState

_FORMAT = "headrace.torch.DataLoader/1"
_OWN_STATES = (
    "save and load a state for each rank, as the callback hr.lightning.RankStates() does, or seed "
    "all ranks alike"
)


class Place(NamedTuple):
    epoch: int
    position: int  # In batches.
    digest: int  # Of their indices.
    # The samplers at the start of the epoch.
    numbers: str
    generators: str
    looks: int  # Since the previous epoch. Each has an order of its own; see `torch.lead`.


class Shape(NamedTuple):
    """What must stay the same for a position to keep its meaning."""

    rows: int | None
    batch_size: int | None
    ranks: int
    subsets: int  # A digest of the dataset's `Subset`s; 0 if it has none, or if they change.


class _Loaded(NamedTuple):
    place: Place
    is_own: bool  # Another rank's digest says nothing about this rank's indices.
    has_seed: bool


_FIELDS = Place.__annotations__ | Shape.__annotations__ | {"seed": int, "start": int, "rank": int}


class Epochs:
    """Without a `generator`, the seed is one draw from torch's global generator. It is made with
    the loader, so that iterating leaves that generator alone and two loaders still differ.
    """

    def __init__(self, generator: torch.Generator | None) -> None:
        self._seed = 0
        self._seeded_with: int | None = None  # Until the first epoch, the user may seed anew.
        if generator is None:
            self._draw_seed()
        self._start: int | None = None  # A digest of all that was random before the first epoch.
        self._loaded: _Loaded | None = None
        self.upcoming = self._looks = 0
        self.place: Place | None = None  # None between epochs.

    def _draw_seed(self) -> None:
        self._seed = generators.draw_seed(torch.default_generator)
        self._seeded_with = torch.initial_seed()

    def _settle_start(self, states: str) -> int:
        if self._start is not None:
            return self._start
        if self._seeded_with not in (None, torch.initial_seed()):
            self._draw_seed()
        return derive(self._seed, zlib.crc32(states.encode()))

    def next_place(self, samplers: SamplerState) -> Place:
        if self._loaded:
            return self._loaded.place
        return Place(self.upcoming, 0, 0, *samplers.save(), self._looks)

    def begin(
        self,
        place: Place,
        sampler: Any,
        samplers: SamplerState,
        generator: torch.Generator | None,
        skip: int,
    ) -> tuple[Place, Order, int]:
        """A pass's place after `skip`, its indices from there on, and the key of its batches."""
        loaded = self._loaded or _Loaded(place, is_own=True, has_seed=True)
        samplers.load(place.numbers, place.generators)  # The loop may have called `set_epoch`.
        self._start = self._settle_start(place.generators)
        key = derive(self._seed, place.epoch + (place.looks << 32))
        position = max(place.position, skip)
        order = Order(sampler, key, generator)
        digest = order.skip(position)
        if position == place.position:
            _check_replay(loaded, digest, order)
        place = place._replace(position=position, digest=digest or 0)
        return place, order, derive(key, order.seed)

    def look(self, place: Place) -> None:
        """A pass has begun at `place`, and may give only one batch."""
        self._looks = place.looks + 1

    def standing(self) -> tuple[Any, ...]:
        return self.place, self._loaded, self.upcoming

    def take_back(self, glance: Place, standing: Any) -> None:
        self.place, self._loaded, self.upcoming = standing
        self.look(glance)

    def count(self, place: Place) -> None:
        """The pass at `place` is no look."""
        self._loaded, self._looks = None, 0
        self.upcoming = max(self.upcoming, place.epoch + 1)

    def state(self, samplers: SamplerState, shape: Shape) -> dict[str, Any]:
        """`torch.distributed.checkpoint` takes a key from any one rank, so each has its own key."""
        place, own = self.place or self.next_place(samplers), process_group.ranks().own
        start = self._settle_start(place.generators)
        is_own = not self._loaded or self._loaded.is_own
        fields = {"seed": self._seed, "start": start >> 1, "rank": own if is_own else -1}
        return {"format": _FORMAT, f"rank {own}": fields | place._asdict() | shape._asdict()}

    def load(self, state: Any, samplers: SamplerState, shape: Shape, *, ranks_agree: bool) -> None:
        """`ranks_agree` says that the samplers of all ranks draw the same numbers."""
        state = _fields_of(state)
        place = Place(*(state[name] for name in Place._fields))
        is_own = state["rank"] == process_group.ranks().own
        has_other_rows = shape.subsets and state["subsets"] not in (0, shape.subsets)
        if is_own and has_other_rows and state["rows"] == shape.rows:
            raise CheckpointError(
                "the dataset is a Subset of other rows than when the state was saved, so rows that "
                "were trained on may now be held out; split as before, as random_split does with "
                "generator=torch.Generator().manual_seed(0), or start anew without this state"
            )
        for name in ("rows", "batch_size", "ranks") if place.position else ():
            if state[name] != (value := getattr(shape, name)):
                raise CheckpointError(
                    f"the state was saved inside an epoch with {name}={state[name]}, and this "
                    f"loader has {value}; make them equal before loading, or load a state from "
                    "the end of an epoch"
                )
        before = samplers.save()
        has_seed = is_own or self._settle_start(before[1]) >> 1 == state["start"]
        if not (has_seed or ranks_agree or place.generators == "{}"):
            raise CheckpointError(
                f"the state holds the generators of rank {state['rank']}, and this rank's were "
                f"seeded differently; {_OWN_STATES}"
            )
        try:
            samplers.load(place.numbers, place.generators)
        except (ValueError, TypeError, KeyError, IndexError, RuntimeError) as error:
            samplers.load(*before)
            raise CheckpointError(
                f"the state does not fit this loader's sampler: {error}"
            ) from None
        if has_seed:
            self._seed, self._start = state["seed"], state["start"] << 1
        else:
            self._start = self._settle_start(before[1])
        self._loaded = _Loaded(place, is_own, has_seed) if place.position else None
        self.upcoming, self._looks = place.epoch, place.looks
        self.place = place if place.position else None

    @property
    def is_resuming(self) -> bool:
        return self._loaded is not None


def _fields_of(state: Any) -> Mapping[str, Any]:
    if not isinstance(state, Mapping):
        raise TypeError(f"state_dict must be a dict from state_dict(), got {checks.brief(state)}")
    if state.get("format") != _FORMAT:
        raise CheckpointError(
            "state_dict is not from hr.torch.DataLoader; finish the epoch with the loader that "
            "saved it, or start a new epoch without loading it"
        )
    found = next((value for value in state.values() if isinstance(value, Mapping)), state)
    fields = {"looks": 0, "subsets": 0, **found}
    for name, kind in _FIELDS.items():
        value = fields.get(name, ...)
        if not isinstance(value, kind) or (name in ("epoch", "position") and value < 0):
            raise CheckpointError(f"the state's {name} is damaged; use an earlier checkpoint")
    return fields


def _check_replay(loaded: _Loaded, digest: int | None, order: Order) -> None:
    if not loaded.has_seed and order.has_drawn:
        raise CheckpointError(
            "the state is another rank's, and this rank's sampler draws from a seed of its own; "
            + _OWN_STATES
        )
    if digest is None or (loaded.is_own and digest != loaded.place.digest):
        raise CheckpointError(
            f"the sampler does not give the {loaded.place.position} batches again that came before "
            "the state, so rows would be lost or repeated. Use the sampler that it was saved with. "
            "Its order may depend on numbers and generators that are its attributes, and on the "
            "global generators, but not on a list that it shuffles in place"
        )
