"""The plan: frozen nodes that declare facts, answer the planner, and open as cursors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    NamedTuple,
    Self,
    TypeAlias,
    TypeVar,
    dataclass_transform,
)

from headrace._core.data import nest
from headrace._core.plan.facts import MAX_POSITION, UNKNOWN_CARDINALITY, Cost, Facts
from headrace._core.plan.kept import Identity, kept
from headrace._core.plan.options import Options
from headrace._core.plan.random import Seed
from headrace._core.plan.shares import Partition, Share, Turns

if TYPE_CHECKING:
    from headrace._core.run.context import Context
    from headrace._core.run.cursor import Cursor, Indexed

T = TypeVar("T")
Splitter: TypeAlias = Callable[["Node", Share], "Node"]

MAX_DEPTH = 150  # Cursors call each other, and Python's stack is limited.
MAX_NODES = 1_000_000


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[T]) -> type[T]:
    """Decorates each kind of node that adds fields. Nodes are equal only to themselves.

    The type checker and the tests keep them frozen. Doing so in every run would slow down both
    `import headrace` and the making of nodes, which `flat_map` does for every row.
    """
    kind.__doc__ = kind.__doc__ or kind.__name__  # Or `dataclass` makes one, slowly.
    return dataclass(eq=False, repr=False)(kind)


class Timetable(NamedTuple):
    """The stages of a mixture. A state fits another mixture that agrees up to the saved place."""

    stages: Sequence[tuple[int, str]]  # The first row of each, and what decides its order.
    inputs: Sequence[tuple[str, int]]  # The name of each, and the first row that may come from it.
    turns: Turns  # Which rows of the whole mixture this partition's rows count as.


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
    # It counts, pairs or remembers rows, so copies over shares of its input would give other rows.
    needs_whole_input: ClassVar[bool] = False
    may_be_used_up: ClassVar[bool] = False  # A second pass may not find the rows of the first.

    def __post_init__(self) -> None:
        self._settle(Facts.of_inputs([source.facts for source in self.inputs]))

    def _settle(self, inputs: Facts) -> None:
        nest.leaf()  # Imports optree before any thread can: a fork in mid-import hangs the child.
        if inputs.depth >= MAX_DEPTH:
            raise ValueError(
                f"a pipeline can be at most {MAX_DEPTH} operators deep; combine neighbouring "
                "functions, or use flat_map in place of a loop that adds operators"
            )
        if inputs.agree and not (self.is_row_wise or self.operator == "take"):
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

    def __copy__(self) -> Self:
        """An element may refer to a node, and its copy must not copy the node's arrays."""
        return self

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

    def remark(self, options: Options) -> str:
        """What else `explain` and `profile` should say about how this node runs."""
        return ""

    def spec(self) -> Any:
        return self.inputs[0].spec()

    # What the planner asks

    def fields_for(self, inputs: Sequence[Node]) -> dict[str, Any]:
        """The fields that would give this node other inputs."""
        return {}

    @property
    def position_cost(self) -> Cost:
        """What this node alone adds to reading by position. Below `Cost.INDEX`, it has `index`."""
        return Cost.IMPOSSIBLE

    @property
    def is_row_wise(self) -> bool:
        """Whether element n comes from element n of the input, and from no other."""
        return False

    def split(self, share: Share, of: Splitter) -> Node | None:
        """A node for a share of these elements, over shares `of` the inputs.

        None if the node needs its whole inputs. The planner then picks the share from all elements.
        """
        is_local = isinstance(share, Partition) and self.inputs and not self.needs_whole_input
        if self.is_row_wise or is_local:
            return self.over([of(source, share) for source in self.inputs])
        return None

    # What saving and loading a state ask

    def input_rows(self, rows: int) -> int | None:
        """How many of each input's rows decide the first `rows` elements, if known."""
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

    def over(self, inputs: Sequence[Node] | None = None, **changes: Any) -> Self:
        """This node over other inputs or with other fields, and with the facts that follow."""
        if inputs is not None and tuple(inputs) != self.inputs:
            changes |= self.fields_for(inputs)
        return replace(self, **changes) if changes else self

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
