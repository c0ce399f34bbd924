"""The checkpoint format; docs/checkpoints.md describes it."""

import itertools
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from headrace.data.checks import brief
from headrace.data.errors import CheckpointError
from headrace.engine.amendments import LateStart
from headrace.engine.kept import Identity
from headrace.engine.plan import Node
from headrace.engine.random import Draw, Seed
from headrace.engine.snapshot import Snapshot, Tagged

FORMAT = "headrace-iterator"
VERSION = 1
_LISTED_OPERATORS = 20
_LISTED_CHARACTERS = 100
_MOST_GUESSES = 4096  # At which operators were added.
_LARGEST_JSON_INTEGER = 2**31 - 1


def digest(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class Fingerprint(NamedTuple):
    """What identifies a plan: a digest of all of it, and its start in words for messages."""

    digest: str
    operators: list[str]
    last: str = ""  # The last operator, if it may change and is beyond those listed.

    @staticmethod
    def of(plan: Node) -> "Fingerprint":
        nodes = _described(plan)
        lines = list(map(_line, nodes))
        last = lines[-1] * (nodes[-1].may_change_if_last and len(lines) > _LISTED_OPERATORS)
        listed = list(map(_shortened, lines[:_LISTED_OPERATORS]))
        return Fingerprint(_digest_of(nodes, lines), listed, last)

    def difference(self, saved: "Fingerprint") -> str:
        for before, now in itertools.zip_longest(
            saved.operators, self.operators, fillvalue="nothing"
        ):
            if before != now:
                return f"it has {before} where this pipeline has {now}"
        return f"they differ in their wiring, or after the first {_LISTED_OPERATORS} operators"


def _described(plan: Node) -> list[Node]:
    return [node for node in plan.walk() if node.in_fingerprint]


def _line(node: Node) -> str:
    return f"{node.operator}({node.arguments()})"


def _digest_of(nodes: Iterable[Node], lines: Iterable[str]) -> str:
    return digest("\n".join(f"{len(n.inputs)} {x}" for n, x in zip(nodes, lines, strict=True)))


def _added_since(saved: Fingerprint, plan: Node) -> list[Node] | None:
    """The operators without which `plan` is the saved one, but for what its last may change."""
    nodes = _described(plan)
    lines = {node: _line(node) for node in nodes}
    optional = [node for node in nodes if node.may_be_added and nodes.count(node) == 1]
    guesses = (itertools.combinations(optional, count) for count in range(len(optional) + 1))
    for added in itertools.islice(itertools.chain.from_iterable(guesses), _MOST_GUESSES):
        others = [node for node in nodes if node not in added]
        text, last = [lines[node] for node in others], saved.last or saved.operators[-1]
        if others[-1].may_change_if_last and last.startswith(f"{others[-1].operator}("):
            text[-1] = last
        if _digest_of(others, text) == saved.digest:
            return list(added)
    return None


def _shortened(line: str) -> str:
    line = line.encode("ascii", "backslashreplace").decode()
    if len(line) <= _LISTED_CHARACTERS:
        return line
    return f"{line[: _LISTED_CHARACTERS - 14]}... #{digest(line)[:8]})"


class State(NamedTuple):
    draws: dict[Seed, Draw]
    started: bool  # Whether the epoch has been used up.
    snapshot: Snapshot
    epoch: int  # It is stored only for a plan without seeds, which have their own.
    late_starts: dict[Identity, LateStart]


def _to_json(value: Any) -> Any:
    if isinstance(value, Tagged):
        return {"tag": value.tag, "content": _to_json(value.content)}
    if isinstance(value, tuple | list):
        return list(map(_to_json, value))
    if isinstance(value, str):
        return {"text": value}
    if value is None:
        return None
    return int(value) if abs(value) <= _LARGEST_JSON_INTEGER else str(value)


def _from_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return (
            value["text"] if "text" in value else Tagged(value["tag"], _from_json(value["content"]))
        )
    if isinstance(value, list | tuple):
        return tuple(map(_from_json, value))
    return None if value is None else int(value)


def _checksum(fields: Mapping[str, Any]) -> str:
    content = {key: value for key, value in fields.items() if key != "checksum"}
    return f"{zlib.crc32(json.dumps(content, sort_keys=True).encode()):08x}"


def encode(plan: Node, fingerprint: Fingerprint, state: State) -> dict[str, Any]:
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "fingerprint": fingerprint.digest,
        "operators": list(fingerprint.operators),
        "seeds": _to_json([state.draws[seed] for seed in plan.seeds]),
        "started": state.started,
        "snapshot": _to_json(state.snapshot),
    }
    nodes = _described(plan) if state.late_starts else []
    late = [(number, state.late_starts.get(node.identity)) for number, node in enumerate(nodes)]
    optional = {
        "epoch": not plan.seeds and _to_json(state.epoch),
        "last": fingerprint.last,
        "late": _to_json([(number, start.place) for number, start in late if start]),
    }
    fields |= {key: value for key, value in optional.items() if value}
    return {**fields, "checksum": _checksum(fields)}


def decode(plan: Node, fingerprint: Fingerprint, fields: Any, *, strict: bool) -> State:
    if not isinstance(fields, Mapping) or fields.get("format") != FORMAT:
        raise CheckpointError(f"state must be what state_dict() returned, got {brief(fields)}")
    if fields.get("version") != VERSION:
        raise CheckpointError(
            f"the state has format version {brief(fields.get('version'))}, and this headrace "
            f"reads version {VERSION}; upgrade headrace"
        )
    try:
        intact = fields.get("checksum") == _checksum(fields)
    except (TypeError, ValueError, RecursionError):
        intact = False
    if not intact:
        raise CheckpointError(
            "the state is damaged or has been edited: its checksum does not match; use an "
            "earlier checkpoint"
        )
    theirs = Fingerprint(fields["fingerprint"], fields["operators"], fields.get("last", ""))
    added: list[Node] | None = [] if theirs.digest == fingerprint.digest else None
    if added is None and (strict or (added := _added_since(theirs, plan)) is None):
        raise CheckpointError(
            f"the state belongs to another pipeline: {fingerprint.difference(theirs)}; build the "
            "same pipeline over the same data"
        )
    saved = _from_json(fields["seeds"])
    if len(saved) != len(plan.seeds):
        raise CheckpointError(
            f"the state has {len(saved)} random operators and this pipeline {len(plan.seeds)}; "
            "a dataset that was used twice must be the same object in both places"
        )
    draws = {seed: Draw(*draw) for seed, draw in zip(plan.seeds, saved, strict=True)}
    late_starts = {node.identity: LateStart() for node in added}
    for number, place in _from_json(fields.get("late", ())):
        node = [node for node in _described(plan) if node not in added][number]
        late_starts[node.identity] = LateStart(place)
    snapshot, epoch = Snapshot(*_from_json(fields["snapshot"])), int(fields.get("epoch", 0))
    return State(draws, fields["started"], snapshot, epoch, late_starts)
