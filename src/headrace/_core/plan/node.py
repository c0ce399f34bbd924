"""The plan: frozen nodes that declare facts, answer the planner, and open as cursors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

from headrace._core.data import nest
from headrace._core.plan.facts import MAX_POSITION, UNKNOWN_CARDINALITY, Cost, Facts
from headrace._core.plan.kept import Identity, kept
from headrace._core.plan.options import Options
from headrace._core.plan.random import Seed
from headrace._core.plan.shares import Turns

if TYPE_CHECKING:
    from headrace._core.run.context import Context
    from headrace._core.run.cursor import Cursor, Indexed

T = TypeVar("T")

MAX_DEPTH = 150  # Cursors call each other, and Python's stack is limited.
MAX_NODES = 1_000_000


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[T]) -> type[T]:
    """Decorates each kind of node that adds fields. Nodes are equal only to themselves.

    The type checker keeps them frozen. Doing so at run time would slow down both
    `import headrace` and the making of nodes, which `flat_map` does for every row.
    """
    kind.__doc__ = kind.__doc__ or kind.__name__  # Or `dataclass` makes one, slowly.
    return dataclass(eq=False, repr=False)(kind)


class Division(NamedTuple):
    """How a node computes only a share of its elements."""

    of_input: Turns  # The share of its input that it then needs.
    changes: Mapping[str, Any] = {}  # To its own fields.


class Share(NamedTuple):
    """What one partition reads of a list of files."""

    reader: Node  # Over the numbers of its pieces of files.
    size: float  # Stored bytes.
    turns: Turns | None = None  # Its rows of `reader`, if other partitions read the same pieces.


class Leftovers(Enum):
    """Why a node leaves rows out, and the remedy."""

    REMAINDER = "drops a remainder", "keep the remainders, or save the rows first"
    LONGER_INPUTS = (
        "ends with its share of any one input",
        "for every row of every input, use concatenate or sample_from_datasets",
    )


class Timetable(NamedTuple):
    """The stages of a mixture. A state fits another mixture that agrees up to the saved place."""

    stages: Sequence[tuple[int, str]]  # The first row of each, and what decides its order.
    inputs: Sequence[tuple[str, int]]  # The name of each, and the first row that may come from it.
    share: Turns  # How its rows count among those of all partitions.


class NotByPosition(ValueError):
    """A plan's rows cannot be had by position. The message completes "..., but"."""


@frozen
class Node:
    """One operator of a plan. Building it is cheap and reads nothing, so it can be rebuilt."""

    name: str | None = field(default=None, kw_only=True)
    identity: Identity = field(default_factory=Identity, kw_only=True)
    facts: Facts = field(init=False)

    in_fingerprint: ClassVar[bool] = True  # False if the node cannot change the elements.
    # It drops or reorders rows, so gathering saves work even where user functions run upstream.
    selects_rows: ClassVar[bool] = False
    # How `load_state_dict(strict=False)` lets it differ from the saved pipeline.
    may_be_added: ClassVar[bool] = False
    may_change_if_last: ClassVar[bool] = False
    # f(f(a, b), c) has the elements of f(a, b, c), so either loads the other's state.
    is_associative: ClassVar[bool] = False
    # It counts, pairs or remembers rows, so copies over shares of its input would give other rows.
    needs_whole_input: ClassVar[bool] = False
    may_be_used_up: ClassVar[bool] = False  # A second pass may not find the rows of the first.
    expands: ClassVar[bool] = False  # Each element of its input becomes any number of rows.
    batches_by_tokens: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._settle(Facts.of_inputs([source.facts for source in self.inputs]))

    def _settle(self, inputs: Facts) -> None:
        nest.leaf()  # Imports optree before any thread can: a fork in mid-import hangs the child.
        if inputs.depth >= MAX_DEPTH:
            raise ValueError(
                f"a pipeline can be at most {MAX_DEPTH} operators deep; combine neighbouring "
                "functions, or use flat_map in place of a loop that adds operators"
            )
        if inputs.agree and not (self.is_row_wise or self.may_change_if_last):
            raise ValueError(
                f"{self.operator} cannot follow shard_batches(agree=...), whose ranks agree step "
                "by step; put it before batch, or in your loop. map, prefetch and take may follow"
            )
        facts = self.declare(inputs)
        cost, count = max(facts.position_cost, self.position_cost), facts.cardinality
        if count > MAX_POSITION or (count == UNKNOWN_CARDINALITY and cost < Cost.INDEX):
            cost = Cost.IMPOSSIBLE
        object.__setattr__(self, "facts", facts.above(inputs, cost))
        self.check()

    # What a node declares

    @property
    def operator(self) -> str:
        """The public name."""
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    def declare(self, facts: Facts) -> Facts:
        """This node's facts, from those of its inputs."""
        return facts

    def check(self) -> None:
        """Refuse arguments that do not fit the inputs."""

    def arguments(self) -> str:
        """What decides the elements. Fingerprints contain this text, so it must never change."""
        return ""

    def settings(self) -> str:
        """What only decides the speed, for `explain`."""
        return ""

    def remark(self) -> str:
        """What else `explain` should say about how this node runs."""
        return ""

    def vectorising(self, options: Options) -> str:
        """Whether its function runs once a block, and if not, why; for `explain` and `profile`."""
        return ""

    def gathered_inputs(self) -> Iterator[Node]:
        """The inputs that this node's cursor reads by position, for `explain`."""
        return iter(())

    def spec(self) -> Any:
        return self.inputs[0].spec()

    # What the planner asks

    def fields_for(self, inputs: Sequence[Node]) -> dict[str, Any]:
        """The fields that would give this node other inputs."""
        return {}

    @property
    def position_cost(self) -> Cost:
        """Of this node alone. One that costs less than `Cost.INDEX` has an `index`."""
        return Cost.IMPOSSIBLE

    def indexed_form(self, *, any_order: bool, quickly: bool) -> Node:
        """If that cost is `Cost.INDEX`: a node with an `index`. See `planner.positions`."""
        raise NotImplementedError

    @property
    def is_row_wise(self) -> bool:
        """Whether element n comes from element n of the input, and from no other."""
        return False

    def divided(self, turns: Turns) -> Division | None:
        """How to compute only a share of the elements; None if that takes the whole input."""
        return Division(turns) if self.is_row_wise else None

    def skippable(self) -> Mapping[str, Any] | None:
        """The fields with which a skip reaches the input uncomputed; None if it never does."""
        return {} if self.is_row_wise else None

    def shares(self, partitions: int) -> Sequence[Share] | None:
        """For a reader of a fixed list of files: what each partition reads."""
        return None

    def in_partition(self, partition: Turns) -> Mapping[str, Any]:
        """The fields in which a partition's copy of this node differs."""
        return {}

    @property
    def leftovers(self) -> Leftovers | None:
        """If it can leave out the last rows of its input, as each partition's copy then would."""
        return None

    def file_sizes(self) -> Sequence[int]:
        """If its elements are the names of files: the bytes of those whose size is known."""
        return ()

    def batch_sizes(self) -> Sequence[int]:
        """Of the full batches that come out of this node; none if they are no batches."""
        return self.inputs[0].batch_sizes() if self.inputs else ()

    @property
    def makes_short_batches(self) -> bool:
        return False

    def stacked_rows(self) -> Node | None:
        """The input, if each element is just a stack of equally many of its rows."""
        return None

    def unshuffled(self) -> Node:
        """The input, if this node only reorders it; otherwise this node."""
        return self

    # What saving and loading a state ask

    @property
    def timetable(self) -> Timetable | None:
        return None

    @property
    def running_inputs(self) -> Sequence[Node]:
        """What runs for `inputs`, on all ranks together."""
        return self.inputs

    def input_rows(self, rows: int) -> int | None:
        """How many of each running input's rows decide the first `rows` elements, if known."""
        return rows if self.is_row_wise else None

    # How a node runs

    def index(self, context: Context) -> Indexed:
        """Rows by position. Only called if `facts.indexed`."""
        raise NotImplementedError(f"{type(self).__name__} declares a position_cost, but no index")

    def stream(self, context: Context) -> Cursor:
        """A cursor over the cursors of the inputs. A node without one is always gathered."""
        raise NotImplementedError(f"{type(self).__name__} has no stream")

    def stored(self, context: Context) -> Indexed | None:
        """The rows by position, if an earlier pass has left them in memory."""
        return None

    def kept(self, kind: Callable[[], T]) -> T:
        """This operator's one `kind()`, which lasts from run to run."""
        return kept(self.identity, kind)

    # What follows from the above

    @property
    def cardinality(self) -> int:
        return self.facts.cardinality

    @property
    def length(self) -> int | None:
        return None if self.cardinality < 0 else self.cardinality

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return self.facts.seeds

    @property
    def own_seed(self) -> Seed | None:
        """The field `seed`, of a node that draws random numbers."""
        last = self.seeds[-1] if self.seeds else None
        return None if any(last in source.seeds for source in self.inputs) else last

    @property
    def options(self) -> Options:
        return self.facts.options

    @property
    def title(self) -> str:
        """What messages call this node."""
        return f"{self.operator} {self.name!r}" if self.name else self.operator

    def sure_rows(self, wanted: int) -> int:
        """How many of `wanted` rows are known to come: none if the length is unknown."""
        return min(wanted, self.length or (wanted if self.facts.endless else 0))

    def check_size(self) -> None:
        """Call this before visiting every node: a short loop can double their number many times."""
        if self.facts.node_count > MAX_NODES:
            raise ValueError(
                f"a pipeline can have at most {MAX_NODES:,} operators, counting each use of a "
                "dataset; use repeat in place of a loop that combines a dataset with itself"
            )

    def spec_for_user(self) -> Any:
        """The spec in new containers, which its receiver may change."""
        self.check_size()
        return nest.map_leaves(lambda leaf: leaf, self.spec())

    def general_spec(self) -> Any:
        """The spec without sizes that were merely observed in one element."""
        if self.facts.spec_is_known:
            return self.spec()
        return nest.map_leaves(
            lambda leaf: leaf._with_shape(leaf.shape and (None,) * len(leaf.shape)), self.spec()
        )

    def known_leaves(self) -> list[Any] | None:
        """The spec of each leaf, unless it would take a user function to find out."""
        return nest.flatten(self.spec())[0] if self.facts.spec_is_known else None

    def walk(self) -> Iterator[Node]:
        """Every node of the plan, inputs first."""
        self.check_size()
        for source in self.inputs:
            yield from source.walk()
        yield self


@frozen
class Operator(Node):
    """A node with one input."""

    source: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.source,)

    @cached_property
    def input_leaves(self) -> list[Any] | None:
        return self.source.known_leaves()

    def fields_for(self, inputs: Sequence[Node]) -> dict[str, Any]:
        return {"source": inputs[0]}


@frozen
class Combiner(Node):
    """A node with several inputs."""

    sources: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.sources

    def fields_for(self, inputs: Sequence[Node]) -> dict[str, Any]:
        return {"sources": tuple(inputs)}
