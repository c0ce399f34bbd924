"""The plan: immutable nodes that declare facts, and their lowering to cursors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from headrace.data import nest
from headrace.data.block import Block
from headrace.engine.context import Context
from headrace.engine.cursor import MAX_POSITION, Cursor, Gather, Indexed
from headrace.engine.options import Options
from headrace.engine.random import Seed, peek_epochs

INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2
MAX_DEPTH = 150  # Cursors call each other, and Python's stack is limited.
MAX_NODES = 1_000_000
_NO_OPTIONS = Options()


class Node:
    """One operator of a plan.

    The constructor derives every fact from the inputs; a subclass then corrects those that it
    changes. Nothing is assigned after that.
    """

    operator: str  # The public name.
    in_fingerprint = True  # False if the node cannot change the elements.
    keeps_its_thread = False  # True if user code may break when it moves between threads.
    prefers_positions = False  # True if it is worth gathering even through user functions.
    reads_by_position = False  # True if its cursor gathers from its input instead of opening it.

    def __init__(self, *inputs: Node, seed: Seed | None = None) -> None:
        nest.leaf()  # Imports optree before any thread can: a fork in mid-import hangs the child.
        self.inputs = inputs
        self.name: str | None = None
        self.cardinality: int = inputs[0].cardinality if inputs else UNKNOWN_CARDINALITY
        self.options: Options = _NO_OPTIONS
        self.seeds: tuple[Seed, ...] = ()
        self.depth = 1
        self.node_count = 1  # An input that is used twice also runs twice, so it counts twice.
        # The cardinality is exact, and this node and all that feed it have an `index`.
        self.indexed: bool = type(self).index is not Node.index
        # It works ahead or stores rows, so it is better read in turn than by position.
        self.streams: bool = False
        # Reading ahead would be visible to the user.
        self.runs_user_code: bool = False
        # Some elements may be errors.
        self.may_fail: bool = False
        # It is fed by an infinite dataset, even if its own cardinality is unknown.
        self.endless: bool = False
        # `spec` runs no user function.
        self.spec_is_known: bool = True
        # The order differs from one pass to the next, or from one process to the next.
        self.reshuffles: bool = False
        self.unseeded: bool = False
        for source in inputs:
            self.options = self.options._updated(source.options)
            self.seeds += source.seeds
            self.depth = max(self.depth, source.depth + 1)
            self.node_count += source.node_count
            self.indexed &= source.indexed
            self.streams |= source.streams
            self.runs_user_code |= source.runs_user_code
            self.may_fail |= source.may_fail
            self.endless |= source.endless
            self.spec_is_known &= source.spec_is_known
            self.reshuffles |= source.reshuffles
            self.unseeded |= source.unseeded
        if seed or len(inputs) > 1:
            self.seeds = tuple(dict.fromkeys((*self.seeds, seed) if seed else self.seeds))
        if self.depth > MAX_DEPTH:
            raise ValueError(
                f"a pipeline can be at most {MAX_DEPTH} operators deep; combine neighbouring "
                "functions, or use flat_map in place of a loop that adds operators"
            )

    def check_size(self) -> None:
        """Call this before visiting every node: a short loop can double their number many times."""
        if self.node_count > MAX_NODES:
            raise ValueError(
                f"a pipeline can have at most {MAX_NODES:,} operators, counting each use of a "
                "dataset; use repeat in place of a loop that combines a dataset with itself"
            )

    def check_fit_to_split(self) -> None:
        if self.reshuffles or self.unseeded:
            raise ValueError(
                "split needs its input in the same order in every epoch and process, or rows "
                "would move between the parts; split first, then shuffle each part"
            )

    def _set_cardinality(self, cardinality: int) -> None:
        self.cardinality = cardinality
        self.indexed &= cardinality != UNKNOWN_CARDINALITY and cardinality <= MAX_POSITION
        if cardinality != UNKNOWN_CARDINALITY:
            self.endless = cardinality == INFINITE_CARDINALITY

    def _calls_user_function(self, *, keeps_spec: bool = False) -> None:
        self.runs_user_code = self.may_fail = True
        self.spec_is_known &= keeps_spec

    def _draws_order_from(self, seed: Seed) -> None:
        self.reshuffles |= seed.varies
        self.unseeded |= seed.given is None

    @property
    def source(self) -> Node:
        return self.inputs[0]

    @property
    def title(self) -> str:
        """What messages call this node."""
        return f"{self.operator} {self.name!r}" if self.name else self.operator

    @property
    def length(self) -> int | None:
        return None if self.cardinality < 0 else self.cardinality

    def sure_rows(self, wanted: int) -> int:
        """How many of `wanted` rows are known to come: none if the length is unknown."""
        return min(wanted, self.length or (wanted if self.endless else 0))

    def arguments(self) -> str:
        """What decides the elements. Fingerprints contain this text, so it must never change."""
        return ""

    def settings(self) -> str:
        """What only decides the speed, for `explain`."""
        return ""

    def spec(self) -> Any:
        return self.source.spec()

    def spec_for_user(self) -> Any:
        """The spec in new containers, which its receiver may change."""
        self.check_size()
        return nest.map_leaves(lambda leaf: leaf, self.spec())

    def general_spec(self) -> Any:
        """The spec without sizes that were merely observed in one element."""
        if self.spec_is_known:
            return self.spec()
        return nest.map_leaves(
            lambda leaf: leaf._with_shape(leaf.shape and (None,) * len(leaf.shape)), self.spec()
        )

    def with_random_access(self) -> Node:
        """An indexed node with the same elements, if one can be had at some cost; else this one."""
        return self

    def index(self, context: Context) -> Indexed:
        """Rows by position. Only called if `indexed` is true."""
        raise NotImplementedError(
            f"{type(self).__name__} has no index(), so it and the nodes after it need stream()"
        )

    def stream(self, context: Context) -> Cursor:
        """A cursor over the cursors of the inputs. Only a source with an `index` needs none."""
        return self._gather(context)

    def gathers(self, options: Options) -> bool:
        """Whether this node and all that feeds it run as one gather."""
        possible = self.indexed and options.optimize and not self.streams
        return possible and (self.prefers_positions or not self.runs_user_code)

    def open(self, context: Context) -> Cursor:
        self.check_size()
        if self.gathers(context.options):
            return self._gather(context)
        meter = context.meter and context.meter.of(self)
        if not meter:
            return self.stream(context)
        cursor = self.stream(context._replace(meter=meter))
        if cursor.context.meter is not meter or not isinstance(cursor, Gather):  # Or else twice.
            meter.watch(cursor, "_produce")
        return cursor

    def open_index(self, context: Context) -> Indexed:
        meter = context.meter and context.meter.of(self)
        if not meter:
            return self.index(context)
        rows = self.index(context._replace(meter=meter))
        meter.watch(rows, "gather")
        return rows

    def _gather(self, context: Context) -> Cursor:
        return Gather(context, self.open_index(context), read_ahead=not self.runs_user_code)

    def walk(self) -> Iterator[Node]:
        """Every node of the plan, inputs first."""
        self.check_size()
        for source in self.inputs:
            yield from source.walk()
        yield self

    def peek_context(self) -> Context:
        return Context.start(self.options, peek_epochs(self.seeds))._replace(peeking=True)

    def peek(self) -> Iterator[Block]:
        """The first few rows, one at a time, without using up an epoch."""
        cursor = self.open(self.peek_context())
        try:
            while cursor.position < 100 and (block := cursor.next(1)):
                yield block
        finally:
            cursor.close()


def first_good(blocks: Iterator[Block], operator: str) -> Any:
    """The first element of `blocks` that is no error, to learn a spec from."""
    errors: list[Exception] = []
    for block in blocks:
        if not block.errors:
            return block.elements()[0]
        errors.append(block.errors[0])
    if errors:
        raise errors[0]
    raise ValueError(f"element_spec is unknown, because {operator} has no element to learn it from")
