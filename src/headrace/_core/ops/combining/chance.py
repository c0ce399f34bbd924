"""Whether chance decides if a pass has rows, so that `repeat` must try again after an empty one."""

from enum import IntEnum

from headrace._core.plan.node import Node


class Chance(IntEnum):
    """The most that differs from one pass to the next."""

    NOTHING = 0
    ORDER = 1
    VALUES = 2
    COUNT = 3


_DRAWS = {"random_map": Chance.VALUES, "rejection_resample": Chance.COUNT}
_GO_BY_POSITION = {"take", "skip", "shard", "zip", "enumerate", "batch", "padded_batch", "window"}
_KEEP_ALL = {"shuffle", "global_shuffle", "block_shuffle", "concatenate", "repeat"}
_JUDGE_ROWS_ALONE = {"filter", "flat_map", "interleave", "ignore_errors", "unbatch"}


def chance_in(node: Node, inner: Chance = Chance.NOTHING) -> Chance:
    """`inner` is that of the datasets that its functions have returned. In doubt, it says more."""
    if not node.seeds or node.cardinality == 0 or node.operator == "cache":
        return Chance.NOTHING
    chance = max((chance_in(source, inner) for source in node.inputs), default=Chance.NOTHING)
    if chance and node.operator in _GO_BY_POSITION:
        chance = max(chance, Chance.VALUES)
    elif chance and not (node.is_row_wise or node.operator in _KEEP_ALL):
        is_reader = node.operator.startswith("read_")
        ignores_order = is_reader or node.operator in _JUDGE_ROWS_ALONE
        chance = chance if ignores_order and chance == Chance.ORDER else Chance.COUNT
    if not (seed := node.own_seed) or not seed.varies:
        return chance
    if seed.implicit:
        return max(chance, inner if inner <= Chance.ORDER else Chance.COUNT)
    if getattr(node, "stop_on_empty", False):
        return Chance.COUNT
    return max(chance, _DRAWS.get(node.operator, Chance.ORDER))
