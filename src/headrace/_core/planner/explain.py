"""A plan in words."""

from collections.abc import Iterator

from headrace._core.ops.ranks.batches import RankBatches
from headrace._core.plan.facts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Cost
from headrace._core.plan.node import Node
from headrace._core.plan.options import Options
from headrace._core.run.opening import gathers


def label(node: Node) -> str:
    details = [node.arguments(), node.settings(), node.name and f"name={node.name!r}"]
    text = ", ".join(filter(None, details))
    return f"{node.operator}({text if len(text) <= 70 else text[:67] + '...'})"


def count_in_words(node: Node) -> str:
    words = {INFINITE_CARDINALITY: "infinite", UNKNOWN_CARDINALITY: "unknown"}
    return words.get(node.cardinality, f"{node.cardinality:,}")


def _rows(node: Node, options: Options, indent: str, gathered: bool) -> Iterator[tuple[str, ...]]:
    gathered = gathered or gathers(node, options) or (node.facts.indexed and not node.inputs)
    # The inputs of a node with several are set off from it and from each other.
    inputs = node.inputs[:1] if node.operator == "shard_batches" else node.inputs
    inner = indent + "| " * (len(inputs) > 1)
    gathers_inputs = isinstance(node, RankBatches) and node.source.facts.indexed
    for number, source in enumerate(inputs):
        if number:
            yield indent + "+", "", ""
        yield from _rows(source, options, inner, gathered or gathers_inputs)
    if isinstance(node, RankBatches):
        yield indent + label(node.batch), count_in_words(node.batch), "a rank collates its own rows"
    costs = [source.facts.position_cost for source in node.inputs]
    is_obstacle = node.facts.position_cost == Cost.IMPOSSIBLE and Cost.IMPOSSIBLE not in costs
    is_obstacle = is_obstacle and not gathered and node.operator != "shard_batches"
    notes = [
        "by position" if gathered else "streamed",
        "positions stop here" * is_obstacle,
        node.remark(options),
    ]
    runs = "; ".join(filter(None, notes))
    yield indent + label(node), count_in_words(node), runs


def explain(plan: Node) -> str:
    plan.check_size()
    rows = [("operator", "elements", "runs"), *_rows(plan, plan.options, "", False)]
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{a:<{first}}  {b:>{second}}  {c}".rstrip() for a, b, c in rows)
