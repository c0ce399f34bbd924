"""Refusing plans that could run, but whose rows would leak, repeat or never come."""

import gc
import itertools
import math
import weakref
from collections.abc import Sequence
from types import FunctionType

from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.combining.chain import hides_mixtures
from headrace._core.ops.combining.select import Sample
from headrace._core.ops.combining.zip import paired_with_itself
from headrace._core.ops.filter import Filter
from headrace._core.ops.mapping.random_map import RandomMap
from headrace._core.ops.slicing import Pairing, Skip, Take, leaking_cut
from headrace._core.plan.node import Node
from headrace._core.plan.random import Seed, building
from headrace._core.state.fingerprint import line_of

_MOST_COMPARED_INPUTS = 64
_MOST_LOOKED_AT = 5
_UNLIKELY_DEVIATIONS = 6
_KEEP_THE_DATA = {"shuffle", "global_shuffle", "block_shuffle", "cache", "ignore_errors"}

# The latest `take` that ends at each row and `skip` that begins there, for as long as it is in use.
_unpaired = weakref.WeakValueDictionary[tuple[float, bool], Node]()


class _Cuts:
    """Where the parts that were cut from one dataset start and stop, in its rows."""

    def __init__(self) -> None:
        self.starts: set[int] = set()
        self.stops: set[int] = set()
        self.last_start = 0
        self.first_stop = float("inf")  # Of the parts that are more than a look.


class _SoundEdges(set[float]):
    """Where a dataset was split with one order on both sides."""


def check_cut(cut: Take | Skip) -> None:
    """Parts that are disjoint in one epoch of a reshuffled dataset share rows in the next."""
    # Inside flat_map, all parts are read in one pass, and so cut one order.
    if cut.count > 0 and not building.inner:
        _check_other_cuts(cut)
        _check_counterpart(cut)


def _check_other_cuts(cut: Take | Skip) -> None:
    """Those of the very same dataset, wherever they cut it."""
    if not cut.facts.reshuffles and not _may_hide_order(cut):
        return
    whole, filters, start, stop = _rows_of(cut)
    if start >= stop:
        return
    cuts = whole.kept(dict[tuple[object, ...], _Cuts]).setdefault(filters, _Cuts())
    is_take = isinstance(cut, Take)
    # Over an endless dataset, `skip` mostly goes on from a step, which no `take` has to do with.
    is_part = is_take and cut.count > _MOST_LOOKED_AT and not whole.facts.endless
    meets = start in cuts.stops or stop in cuts.starts
    if meets or start >= cuts.first_stop or (is_part and stop <= cuts.last_start):
        if cut.facts.reshuffles:
            raise leaking_cut(cut)
        cut.kept(Pairing).is_part = True
    cuts.starts.add(start)
    cuts.last_start = max(cuts.last_start, start)
    if is_take:
        cuts.stops.add(int(stop))
    if is_part:
        cuts.first_stop = min(cuts.first_stop, stop)


def _check_counterpart(cut: Take | Skip) -> None:
    """A part that ends exactly where another part of the same data begins is half of a split, even
    if the two were built apart, or only one is shuffled, cached or filtered.
    """
    whole, _, start, stop = _rows_of(cut)
    is_take = isinstance(cut, Take)
    edge = stop if is_take else start
    if edge <= _MOST_LOOKED_AT or start >= stop or whole.facts.endless:
        return
    if edge in whole.kept(_SoundEdges):
        return
    other = _unpaired.get((edge, not is_take))
    if other and _have_one_order(cut, other):
        # So that a loop may go on to split with another seed.
        _unpaired.pop((edge, not is_take), None)
        whole.kept(_SoundEdges).add(edge)
        return
    if other and _cut_the_same_data(cut, other):
        del other
        gc.collect()  # A dataset that is gone must not decide whether a program runs.
        if (edge, not is_take) in _unpaired:
            raise leaking_cut(cut)
    _unpaired[edge, is_take] = cut


def _have_one_order(cut: Node, other: Node) -> bool:
    is_fixed = not (cut.facts.reshuffles or other.facts.reshuffles)
    return is_fixed and _order_seeds(cut) == _order_seeds(other)


def _cut_the_same_data(cut: Node, other: Node) -> bool:
    (ours, our_filters), (theirs, their_filters) = _makings(cut), _makings(other)
    if list(map(line_of, ours)) != list(map(line_of, theirs)):
        return False
    from headrace._core.ops.caching.provenance import are_equal

    # Different filters on the two sides may keep different rows, such as two classes.
    fewer, more = sorted((our_filters, their_filters), key=len)
    return all(any(are_equal(f, g) for g in more) for f in fewer) and all(
        a.inputs or are_equal(a, b) for a, b in zip(ours, theirs, strict=True)
    )


def _order_seeds(plan: Node) -> set[int]:
    seeds = (_own_seed(node) for node in plan.walk() if not node.is_row_wise)
    return {seed.value for seed in seeds if seed}


def _makings(cut: Node) -> tuple[list[Node], list[object]]:
    """The operators that decide which rows there are to cut, in any order, and the filters."""
    whole, nodes = _rows_of(cut)[0], list(cut.walk())
    filters: list[object] = [node.predicate for node in nodes if isinstance(node, Filter)]
    nodes = [n for n in whole.walk() if not (n.is_row_wise or isinstance(n, Filter))]
    return [node for node in nodes if node.operator not in _KEEP_THE_DATA], filters


def _may_hide_order(node: Node) -> bool:
    """Whether a function may return shuffled datasets, whose order no cache then fixes."""
    has_inner = any(seed.implicit for seed in node.seeds)
    return has_inner and all(each.operator != "cache" for each in node.walk())


def _condition(node: Filter) -> object:
    """Equal for filters that surely keep the same rows."""
    function = node.predicate
    if not isinstance(function, FunctionType):
        return node.identity
    if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return weakref.ref(function)
    code = function.__code__
    return code.co_code, repr(code.co_consts), code.co_names


def _rows_of(node: Node) -> tuple[Node, tuple[object, ...], int, float]:
    """The dataset that `node` is a range of, the filters on the way, and that range."""
    start, stop = 0, float("inf")
    filters: list[object] = []
    while True:
        if isinstance(node, Take):
            stop = min(stop, node.count) if node.count >= 0 else stop
        elif isinstance(node, Skip):
            start, stop = start + node.count, stop + node.count
        elif isinstance(node, Batch) and len(node.sizes) == 1:
            start, stop = start * node.sizes[0], stop * node.sizes[0]
        elif isinstance(node, Filter):
            filters.append(_condition(node))
        elif not node.is_row_wise and node.operator != "ignore_errors":
            return node, tuple(filters), start, stop
        node = node.inputs[0]


def check_repeat(source: Node, count: int) -> None:
    """A finite mixture goes on with its inputs in the next pass only if it can count their rows."""
    if count not in (0, 1):
        _check_mixtures(source, is_hidden=False)
        _check_samples(source)


def _check_samples(node: Node) -> None:
    """Refuse where the lengths show that chance will not reach the end of some input."""
    while node.seeds and len(node.inputs) == 1 and not isinstance(node, Take):
        node = node.inputs[0]
    if not isinstance(node, Sample) or not node.stop_on_empty or node.weights is None:
        return
    inputs = enumerate(zip(node.sources, node.weights, strict=True))
    sized = [(n, source, weight) for n, (source, weight) in inputs if weight and source.length]
    for number, source, weight in sized:
        for _, other, other_weight in sized:
            # The rows drawn before the other input ends have a negative binomial distribution.
            mean = (other.cardinality + 1) * weight / other_weight
            most = mean + _UNLIKELY_DEVIATIONS * math.sqrt(mean * (1 + weight / other_weight))
            if source.cardinality > most and not source.facts.reshuffles:
                raise _never_reached(node, f"datasets[{number}]")


def _never_reached(node: Node, input_name: str) -> ValueError:
    return ValueError(
        f"{node.title} ends with its first input to end, so repeat would never reach the last "
        f"rows of {input_name}; repeat each input, and then mix"
    )


def _check_mixtures(node: Node, *, is_hidden: bool) -> None:
    if not node.facts.mixes or node.facts.endless or isinstance(node, Take):
        return
    for name, rows in getattr(node, "left_over", {}).items():
        if not rows or is_hidden:  # An input of which a pass reads nothing never moves on.
            raise _never_reached(node, repr(name))
    for source in node.inputs:
        _check_mixtures(source, is_hidden=is_hidden or hides_mixtures(node))


def _own_seed(node: Node) -> Seed | None:
    seed = node.own_seed
    return None if seed is None or seed.implicit else seed


def check_zip(inputs: Sequence[Node]) -> None:
    """Equal randomness on two sides may be meant to align them or not, so neither is assumed."""
    random = [node for node in inputs if any(not seed.implicit for seed in node.seeds)]
    if len(random) < 2:
        return
    pairs = itertools.combinations(random[:_MOST_COMPARED_INPUTS], 2)
    if any(itertools.starmap(_same_elements, pairs)):
        raise paired_with_itself()
    earlier: dict[tuple[int | None, int], set[Seed]] = {}
    for side in random:
        maps = [n for n in side.walk() if isinstance(n, RandomMap) and n.seed.given is not None]
        for node in maps:
            others = earlier.get((node.seed.given, node.salt))
            if others and node.seed not in others:
                raise ValueError(
                    f"zip has two random_maps with seed={node.seed.given}, which would draw the "
                    "same numbers; give each a seed of its own. To share draws, as between an "
                    "image and its mask, zip first and use one random_map"
                )
        for node in maps:
            earlier.setdefault((node.seed.given, node.salt), set()).add(node.seed)


def _same_elements(first: Node, second: Node) -> bool:
    while not first.in_fingerprint and first.inputs:
        first = first.inputs[0]
    while not second.in_fingerprint and second.inputs:
        second = second.inputs[0]
    if first is second or not first.inputs:
        return first is second

    def traits(node: Node) -> tuple[object, ...]:
        functions = [id(value) for value in vars(node).values() if callable(value)]
        seed = _own_seed(node)
        return type(node), len(node.inputs), node.arguments(), functions, seed and seed.value

    return traits(first) == traits(second) and all(map(_same_elements, first.inputs, second.inputs))
