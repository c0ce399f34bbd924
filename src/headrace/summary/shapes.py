"""The specs of a plan's nodes, as far as they can be learnt without harm."""

from typing import Any

from headrace._core.ops.combining.nested import Expansion
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.stateful import Scan
from headrace._core.plan.node import Node
from headrace._core.run.opening import gathers
from headrace._core.sources.arrow import ArrowStream
from headrace._core.sources.generator import Generator
from headrace._core.sources.indexable import Indexable

_LEARN_BY_RUNNING = (Map, Scan, Expansion, Generator, Indexable)
# For their first element, these read no more of their inputs than that element holds. The others
# fill a buffer (shuffle), search (filter), or may draw on something that can be read only once.
_START_CHEAPLY = {
    *("batch", "padded_batch", "ragged_batch", "rebatch", "unbatch", "enumerate", "map", "scan"),
    *("cache", "concatenate", "from_indexable", "prefetch", "repeat", "take", "zip"),
    "with_options",
}
_MOST_NODES_TO_RUN = 200
_MOST_NODES_TO_VISIT = 100_000


class Shapes:
    """See `FileWriter.add_graph` for `run_functions`."""

    def __init__(self, plan: Node, run_functions: bool | None) -> None:
        self._options, self._run_functions = plan.options, run_functions
        self._specs: dict[Node, Any] = {}
        self._sizes: dict[Node, int] = {}
        self._is_cheap: dict[Node, bool] = {}
        self._is_allowed: dict[Node, bool] = {}
        self._survey(plan)

    def _survey(self, node: Node) -> None:
        if node in self._sizes:
            return
        for source in node.inputs:
            self._survey(source)
        # An input that is used twice counts twice, since `spec` visits it twice.
        size = self._sizes[node] = 1 + sum(self._sizes[source] for source in node.inputs)
        cheap = self._is_cheap[node] = (
            (
                not node.facts.runs_user_code
                or node.operator in _START_CHEAPLY
                or gathers(node, self._options)
            )
            and not isinstance(node, ArrowStream)
            and all(self._is_cheap[source] for source in node.inputs)
        )
        if node.facts.spec_is_known or self._run_functions:
            allowed = size <= _MOST_NODES_TO_VISIT
        else:
            allowed = (
                self._run_functions is None
                and size <= _MOST_NODES_TO_RUN
                and (cheap or not isinstance(node, _LEARN_BY_RUNNING))
                and all(self._is_allowed[source] for source in node.inputs)
            )
        self._is_allowed[node] = allowed

    def of(self, node: Node) -> Any:
        """The node's spec, or a string that says why there is none."""
        if node not in self._specs:
            self._specs[node] = self._find(node)
        return self._specs[node]

    def _find(self, node: Node) -> Any:
        if not self._is_allowed[node]:
            return "unknown until it runs"
        if type(node).spec is Node.spec:
            return self.of(node.inputs[0])
        try:
            return node.spec()
        except Exception as error:  # A broken pipeline is worth drawing. Messages may quote data.
            return f"unknown: element_spec raises {type(error).__name__}"
