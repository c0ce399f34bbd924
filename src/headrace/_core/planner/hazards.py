"""Warnings about plans that are valid, but whose randomness repeats or overlaps."""

import itertools
from collections.abc import Sequence

from headrace._core.data.errors import warn
from headrace._core.plan.facts import UNKNOWN_CARDINALITY
from headrace._core.plan.node import Node
from headrace._core.plan.random import Seed

_MOST_COMPARED_INPUTS = 64


def _own_seed(node: Node) -> Seed | None:
    seed = node.own_seed
    return None if seed is None or seed.implicit else seed


def check_cut(source: Node, operator: str) -> None:
    """For `take` and `skip`."""
    if source.facts.reshuffles:
        cuts: set[str] = source.kept(set)
        if len(cuts) == 1 and operator not in cuts:
            warn(
                "take and skip cut a dataset that is reshuffled in every epoch, so the two parts "
                "overlap; use split([0.8, 0.2]) first, and then shuffle"
            )
        cuts.add(operator)


def check_shard(source: Node) -> None:
    """Each process would cut another order, or other rows, into shards."""
    if all(seed.is_chosen or seed.implicit for seed in source.seeds):
        return
    unseeded = [n for n in source.walk() if (seed := _own_seed(n)) and not seed.is_chosen]
    # A later operator may drop rows by what a random function made of them.
    may_drop = source.cardinality == UNKNOWN_CARDINALITY != unseeded[0].cardinality
    if source.facts.unseeded or may_drop:
        culprit = next((node for node in unseeded if node.facts.unseeded), unseeded[0])
        warn(
            f"shard follows {culprit.title}, which has no seed, so the shards of different "
            "processes overlap and miss rows; give it a seed (list_files and make_csv_dataset "
            "shuffle too), or shard first. For data-parallel ranks, use shard_batches"
        )


def check_draws(node: Node) -> None:
    """For `random_map`, whose draws follow from the seed and the position alone."""
    given = node.seeds[-1].given
    if given is None or sum(seed.given == given for seed in node.seeds) < 2:
        return
    for earlier in node.inputs[0].walk():
        if earlier.operator == node.operator and earlier.seeds[-1].given == given:
            warn(
                f"two random_maps have seed={given}, so both draw the same numbers for each "
                "position; give each a seed of its own"
            )
            return


def check_zip(inputs: Sequence[Node]) -> None:
    random = [node for node in inputs if any(not seed.implicit for seed in node.seeds)]
    pairs = itertools.combinations(random[:_MOST_COMPARED_INPUTS], 2)
    if any(itertools.starmap(_same_elements, pairs)):
        warn(
            "zip has the same random dataset twice, so each element is paired with itself; for "
            "independent orders or draws, as in MixUp, call shuffle or random_map once for each "
            "side, with different seeds or none"
        )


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
