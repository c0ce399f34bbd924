"""What an encoded event holds, and where its graphs are."""

from collections.abc import Callable
from typing import NamedTuple

from headrace.summary import constants, wire

GRAPH, SUMMARY, SESSION_LOG, RUN_METADATA, META_GRAPH = 4, 5, 7, 8, 9  # Of Event.
KINDS = {
    3: "file_version",
    GRAPH: "graph_def",
    SUMMARY: "summary",
    6: "log_message",
    SESSION_LOG: "session_log",
    RUN_METADATA: "tagged_run_metadata",
    META_GRAPH: "meta_graph_def",
}
_VALUE_KINDS = {2: "scalars", 4: "images", 5: "histograms", 6: "audio"}
_TENSOR, _STRINGS = 8, 8  # Of Summary.Value, and of TensorProto.

# The plugins whose string tensors are graphs, and the message that each string is.
KERAS_JSON = "JSON"
GRAPH_PLUGINS = {
    "graphs": "GraphDef",
    "graph_run_metadata": "RunMetadata",
    "graph_run_metadata_graph": "RunMetadata",
    "graph_tagged_run_metadata": "RunMetadata",
    "graph_keras_model": KERAS_JSON,
}


class EventPart(NamedTuple):
    """One value of a summary, or all that another event holds."""

    kind: str
    tag: str
    content: memoryview
    graph_type: str | None = None
    graph_path: tuple[int, ...] = ()  # The fields that lead from `content` to its graphs.

    def edit_graphs(self, edit: Callable[[memoryview], bytes | None]) -> bytes | None:
        return wire.edited_at(self.content, self.graph_path, edit) if self.graph_type else None

    def strip(self, graph: memoryview, found: list[constants.Constant]) -> bytes | None:
        if self.graph_type is None or self.graph_type == KERAS_JSON:
            return None
        return constants.stripped(self.graph_type, graph, found.append)


class PartReader:
    """Reads the events of one file in order: only a tag's first value need name its plugin."""

    def __init__(self) -> None:
        self._plugins: dict[bytes, str] = {}
        self.graph_tags: set[bytes] = set()

    def parts(self, event: memoryview) -> list[EventPart]:
        parts = []
        for number, content, _, _ in wire.fields(event):
            if number == SUMMARY:
                parts += [self._value(held) for n, held, _, _ in wire.fields(content) if n == 1]
            elif number == RUN_METADATA:
                tag = wire.text(content, 1)
                parts.append(EventPart(KINDS[number], tag, content, "RunMetadata", (2,)))
            elif number in KINDS:
                graph_type = {GRAPH: "GraphDef", META_GRAPH: "MetaGraphDef"}.get(number)
                parts.append(EventPart(KINDS[number], "", content, graph_type))
        return parts

    def _value(self, value: memoryview) -> EventPart:
        held = {number: content for number, content, _, _ in wire.fields(value)}
        tag = bytes(held.get(1) or held.get(7) or b"")
        if 9 in held and (named := wire.text(held[9], 1, 1)):
            self._plugins[tag] = named
        plain = next((kind for number, kind in _VALUE_KINDS.items() if number in held), None)
        kind = plain or self._plugins.get(tag, "tensors")
        if graph_type := GRAPH_PLUGINS.get(kind):
            self.graph_tags.add(tag)
        name = tag.decode(errors="backslashreplace")
        return EventPart(kind, name, value, graph_type, (_TENSOR, _STRINGS))
