"""A plan as a `GraphDef` of bounded size, for TensorBoard's Graphs tab."""

import re
from typing import Any, NamedTuple

from headrace._core.data import nest
from headrace._core.data.extras import require
from headrace._core.data.spec import describe
from headrace._core.plan.node import Node
from headrace._core.planner import explain
from headrace.summary.shapes import Shapes

MAX_GRAPH_BYTES = 19_000


class _Detail(NamedTuple):
    """The most that is shown."""

    operators: int
    inputs: int  # Of one operator.
    components: int  # Of one element.
    text_bytes: int


# The first that fits is used, and the last always fits.
_DETAILS = [
    _Detail(200, 8, 16, 200),
    _Detail(200, 8, 4, 80),
    _Detail(200, 4, 1, 40),
    _Detail(60, 4, 1, 40),
    _Detail(15, 4, 1, 40),
]


def pipeline_graph(plan: Node, run_functions: bool | None) -> Any:
    graph_class = require("tensorboard.compat.proto.graph_pb2", "tensorboard").GraphDef
    shapes = Shapes(plan, run_functions)
    for detail in _DETAILS:
        graph = graph_class(node=_nodes(plan, shapes, detail))
        if graph.ByteSize() <= MAX_GRAPH_BYTES:
            break
    return graph


def _shown(plan: Node, detail: _Detail) -> list[Node]:
    """The operators nearest to the output, each after its inputs."""
    nearest = [plan]
    for node in nearest:
        for source in node.inputs[: detail.inputs]:
            if len(nearest) < detail.operators and source not in nearest:
                nearest.append(source)
    ordered: dict[Node, None] = {}

    def place(node: Node) -> None:
        if node not in ordered and node in nearest:
            for source in node.inputs[: detail.inputs]:
                place(source)
            ordered[node] = None

    place(plan)
    return list(ordered)


def _nodes(plan: Node, shapes: Shapes, detail: _Detail) -> list[dict[str, Any]]:
    nodes: list[dict[str, Any]] = []
    names: dict[Node, str] = {}
    for number, node in enumerate(_shown(plan, detail)):
        # The number comes first, since TensorBoard folds names that differ only in a last number.
        name = f"{number}_" + re.sub(r"[^\w-]", "_", (node.name or node.operator)[:40], flags=re.A)
        names[node] = name
        inputs = [names[source] for source in node.inputs[: detail.inputs] if source in names]
        if hidden := len(node.inputs) - len(inputs):
            inputs.append(f"{hidden}_more_before_{number}_{node.operator}")
            nodes.append({"name": inputs[-1], "op": "not_shown"})
        attributes = _attributes(node, shapes.of(node), detail)
        nodes.append({"name": name, "op": node.operator, "input": inputs, "attr": attributes})
    return nodes


def _attributes(node: Node, spec: Any, detail: _Detail) -> dict[str, Any]:
    def text(value: str) -> dict[str, bytes]:
        data = value.encode(errors="replace")
        if len(data) > detail.text_bytes:
            data = data[: detail.text_bytes - 3].decode(errors="ignore").encode() + b"..."
        return {"s": data}

    attributes: dict[str, Any] = {"count": text(explain.count_in_words(node))}
    if arguments := ", ".join(filter(None, [node.arguments(), node.settings()])):
        attributes["arguments"] = text(arguments)
    if isinstance(spec, str):
        return attributes | {"element": text(spec)}
    leaves, structure = nest.flatten(spec)
    for index, leaf in enumerate(leaves[: detail.components]):
        key = text(nest.leaf_name(structure, index))["s"].decode()
        attributes[f"{key} {index}" if key in attributes else key] = text(describe(leaf))
    if len(leaves) > detail.components:
        attributes["components"] = text(f"{len(leaves):,}, of which {detail.components} shown")
    if len(leaves) == 1:  # TensorBoard labels an edge with one shape, however many it carries.
        attributes["_output_shapes"] = {"list": {"shape": [_shape(leaves[0].shape)]}}
    return attributes


def _shape(sizes: tuple[int | None, ...] | None) -> dict[str, Any]:
    if sizes is None or len(sizes) > 16:
        return {"unknown_rank": True}
    return {"dim": [{"size": -1 if size is None else size} for size in sizes]}
