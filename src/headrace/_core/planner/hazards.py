"""Refusing plans that could run, but whose rows would leak, repeat or never come."""

import itertools
from collections.abc import Sequence

from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.combining.chain import hides_mixtures
from headrace._core.ops.mapping.random_map import RandomMap
from headrace._core.ops.slicing import Skip, Take
from headrace._core.plan.node import Node
from headrace._core.plan.random import Seed, building

_MOST_COMPARED_INPUTS = 64
_MOST_LOOKED_AT = 5


class _Cuts:
    """Where the parts that were cut from one dataset start and stop, in its rows."""

    def __init__(self) -> None:
        self.starts: set[int] = set()
        self.stops: set[int] = set()
        self.last_start = 0
        self.first_stop = float("inf")  # Of the parts that are more than a look.


def check_cut(cut: Take | Skip) -> None:
    """Parts that are disjoint in one epoch of a reshuffled dataset share rows in the next."""
    # Inside flat_map, all parts are read in one pass, and so cut one order.
    if not cut.facts.reshuffles or cut.count <= 0 or building.inner:
        return
    whole, start, stop = _rows_of(cut)
    cuts, is_take = whole.kept(_Cuts), isinstance(cut, Take)
    # Over an endless dataset, `skip` mostly goes on from a step, which no `take` has to do with.
    is_part = is_take and cut.count > _MOST_LOOKED_AT and not whole.facts.endless
    meets = start in cuts.stops or stop in cuts.starts
    if meets or start >= cuts.first_stop or (is_part and stop <= cuts.last_start):
        raise ValueError(
            f"take and skip cut a dataset that is reshuffled in every epoch, so the part from "
            f"{cut.operator}({cut.count}) would overlap the other; use split([0.8, 0.2]) first "
            "and then shuffle, or pass reshuffle_each_iteration=False"
        )
    cuts.starts.add(start)
    cuts.last_start = max(cuts.last_start, start)
    if is_take:
        cuts.stops.add(int(stop))
    if is_part:
        cuts.first_stop = min(cuts.first_stop, stop)


def _rows_of(node: Node) -> tuple[Node, int, float]:
    """The dataset that `node` is a range of, and that range."""
    start, stop = 0, float("inf")
    while True:
        if isinstance(node, Take):
            stop = min(stop, node.count) if node.count >= 0 else stop
        elif isinstance(node, Skip):
            start, stop = start + node.count, stop + node.count
        elif isinstance(node, Batch) and len(node.sizes) == 1:
            start, stop = start * node.sizes[0], stop * node.sizes[0]
        elif not node.is_row_wise:
            return node, start, stop
        node = node.inputs[0]


def check_repeat(source: Node, count: int) -> None:
    """A finite mixture goes on with its inputs in the next pass only if it can count their rows."""
    if count not in (0, 1):
        _check_mixtures(source, is_hidden=False)


def _check_mixtures(node: Node, *, is_hidden: bool) -> None:
    if not node.facts.mixes or node.facts.endless or isinstance(node, Take):
        return
    for name, rows in getattr(node, "left_over", {}).items():
        if rows is None or is_hidden:
            raise ValueError(
                f"{node.title} ends with its first input to end, so repeat would never reach the "
                f"last rows of {name!r}; repeat each input, and then mix"
            )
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
        raise ValueError(
            "zip has the same random dataset twice, so each element would be paired with itself; "
            "for independent orders or draws, as in MixUp, call shuffle or random_map once for "
            "each side, with different seeds. For equal sides, use map(lambda x: (x, x))"
        )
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
