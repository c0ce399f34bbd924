"""From the plan that the user wrote to the plan that runs.

The written plan gives the fingerprint and the spec. Only plans with `shard_batches` or a finite
`mix` differ when lowered, and each node then keeps the identity of the one that it stands for.
"""

import weakref
from collections.abc import Callable
from typing import Any

from headrace._core.ops.combining.chain import Repeat, keeps_its_rows
from headrace._core.ops.combining.nested import FlatMap
from headrace._core.ops.ignore_errors import IgnoreErrors
from headrace._core.ops.ranks.shard_batches import ShardBatches
from headrace._core.plan.node import Node
from headrace._core.plan.random import agree_on
from headrace._core.plan.shares import Turns
from headrace._core.planner.ranks import lower_ignore_errors, lower_slices
from headrace._core.planner.rebuilding import rewritten
from headrace._core.planner.workers import moved_after
from headrace._core.run.opening import Transparent

# Lowering may index or cut files, and a cache in a partition must last from epoch to epoch.
_lowered: weakref.WeakKeyDictionary[Node, Node] = weakref.WeakKeyDictionary()
_by_epoch: weakref.WeakKeyDictionary[Node, Node] = weakref.WeakKeyDictionary()


def lower(plan: Node) -> Node:
    if plan.facts.mixes and plan not in _by_epoch and (marked := _with_epochs(plan)) is not plan:
        _by_epoch[plan] = marked
    return lower_inner(_by_epoch.get(plan, plan))


def _with_epochs(node: Node, passes: int = 1) -> Node:
    """`node` with its finite mixtures told how many `passes` an epoch makes over them."""
    if not node.facts.mixes or node.facts.endless or keeps_its_rows(node):
        return node
    passes *= (node.count or 1) if isinstance(node, Repeat) else 1
    inputs = [_with_epochs(source, passes) for source in node.inputs]
    if not getattr(node, "left_over", None):
        return node.over(inputs)
    # A length that only lowering reveals must not count: the rows would depend on the ranks.
    if node.length is None:
        return node.over(inputs, serves_one_epoch=True)
    return node.over(inputs, passes_in_epoch=passes)


def lower_inner(plan: Node) -> Node:
    """Also for a dataset that a function returns, whose rows must not move with the epoch: nothing
    shows here whether they are cut into parts.
    """
    if plan.facts.partitions is None:
        return plan
    if plan not in _lowered:
        inputs = list(map(lower_inner, plan.inputs))
        if isinstance(plan, IgnoreErrors):
            _lowered[plan] = lower_ignore_errors(plan, inputs[0])
        elif not isinstance(plan, ShardBatches):
            _lowered[plan] = plan.over(inputs)
        else:
            _lowered[plan] = _lower_ranks(plan, inputs[0])
    return _lowered[plan]


def _lower_ranks(node: ShardBatches, batches: Node) -> Node:
    batches, prefetch = moved_after(batches)
    if node.partitions:
        from headrace._core.planner.partitions import lower_partitions  # It imports formats.

        steps = lower_partitions(node, batches)
    else:
        steps = lower_slices(node, batches)
    return prefetch.over([steps]) if prefetch else steps


def shard_batches(
    batches: Node,
    ranks: Turns,
    remainder: str | None,
    name: str | None,
    partitions: int | None = None,
    agree: Callable[[bool], bool] | None = None,
) -> Node:
    """The written node. It is lowered at once, so that the call refuses what could not run.

    It is put before any prefetch and with_options that `batches` end with. Errors are treated
    differently straight after `batch`, and those two operators must never change an answer.
    """
    if isinstance(batches, Transparent):
        own = shard_batches(batches.source, ranks, remainder, name, partitions, agree)
        return batches.over([own])
    if agree and not partitions:
        raise ValueError("agree needs partitions; without them, all ranks take equal steps anyway")
    if ranks.total > 1:
        nested = {node.seed for node in batches.walk() if isinstance(node, FlatMap)}
        seeds = [seed for seed in batches.seeds if seed not in nested]
        agree_on(sorted(seeds, key=lambda seed: seed.implicit), "shard_batches")
    batches = rewritten(batches, _agreed_seed)
    draft = ShardBatches(batches, ranks, remainder, partitions, agree, name=name)
    lowered = lower_inner(draft)
    written = draft.over(steps=lowered.cardinality)
    _lowered[written] = lowered
    return written


def _agreed_seed(node: Node) -> dict[str, Any]:
    if isinstance(node, FlatMap):  # The datasets that functions return must agree too.
        return {"seed": node.seed.with_value(0)}
    return {}
