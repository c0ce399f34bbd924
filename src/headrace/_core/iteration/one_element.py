"""`Dataset.at`."""

from typing import Any

from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw
from headrace._core.planner import positions
from headrace._core.planner.lowering import lower
from headrace._core.planner.skipping import sparing_functions
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Gather
from headrace._core.run.epochs import counting_seeds
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.skipping import assuming_no_failures


def element_at(plan: Node, position: int, epoch: int) -> Any:
    """One element, outside any iterator. A negative position counts from the end."""
    plan = positions.for_one_row(lower(plan), position)
    if position < 0 and plan.length is None:
        raise ValueError(f"index must not be negative unless the length is known, got {position}")
    wanted = position if position >= 0 else position + plan.cardinality
    draws = {seed: Draw(seed.value, epoch) for seed in counting_seeds(plan)}
    context = Context.start(plan.options, draws)
    if position and plan.facts.position_cost > Cost.READ_AHEAD:
        plan = sparing_functions(plan, may_index=True) or plan
    if plan.facts.position_cost <= Cost.READ_AHEAD:
        cursor: Cursor = Gather(context, open_indexed(plan, context), read_ahead=False)
    else:
        cursor = open_cursor(plan, context)
    try:
        with assuming_no_failures():
            is_reached = wanted >= 0 and cursor.skip(wanted) == wanted
        block = cursor.next(1) if is_reached else None
    finally:
        context.stop.request()
        cursor.close()
    if block is None:
        count = cursor.position if wanted >= 0 else plan.cardinality
        raise IndexError(f"index is {position}, but the dataset has {count} elements")
    if block.errors:
        raise block.errors[0]
    return block.elements()[0]
