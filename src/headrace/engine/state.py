"""The checkpoint format; docs/checkpoints.md describes it."""

import json
import zlib
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

from headrace.data.checks import brief
from headrace.data.errors import CheckpointError
from headrace.engine.cursor import Snapshot
from headrace.engine.plan import Node
from headrace.engine.random import Draw, Seed

FORMAT = "headrace-iterator"
VERSION = 1
_LISTED_OPERATORS = 20
_LISTED_CHARACTERS = 100
_LARGEST_JSON_INTEGER = 2**31 - 1


def digest(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class Fingerprint(NamedTuple):
    """What identifies a plan: a digest of all of it, and its start in words for messages."""

    digest: str
    operators: list[str]

    @staticmethod
    def of(plan: Node) -> "Fingerprint":
        nodes = [node for node in plan.walk() if node.in_fingerprint]
        lines = [f"{node.operator}({node.arguments()})" for node in nodes]
        whole = "\n".join(f"{len(n.inputs)} {line}" for n, line in zip(nodes, lines, strict=True))
        return Fingerprint(digest(whole), list(map(_shortened, lines[:_LISTED_OPERATORS])))

    def difference(self, saved: "Fingerprint") -> str:
        for before, now in zip_longest(saved.operators, self.operators, fillvalue="nothing"):
            if before != now:
                return f"it has {before} where this pipeline has {now}"
        return f"they differ in their wiring, or after the first {_LISTED_OPERATORS} operators"


def _shortened(line: str) -> str:
    line = line.encode("ascii", "backslashreplace").decode()
    if len(line) <= _LISTED_CHARACTERS:
        return line
    return f"{line[: _LISTED_CHARACTERS - 14]}... #{digest(line)[:8]})"


class State(NamedTuple):
    draws: dict[Seed, Draw]
    started: bool  # Whether the epoch has been used up.
    snapshot: Snapshot


def _to_json(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_to_json, value))
    if value is None:
        return None
    return int(value) if abs(value) <= _LARGEST_JSON_INTEGER else str(value)


def _from_json(value: Any) -> Any:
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
    return {**fields, "checksum": _checksum(fields)}


def decode(plan: Node, fingerprint: Fingerprint, fields: Any) -> State:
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
    if fields["fingerprint"] != fingerprint.digest:
        difference = fingerprint.difference(Fingerprint(fields["fingerprint"], fields["operators"]))
        raise CheckpointError(
            f"the state belongs to another pipeline: {difference}; build the same pipeline over "
            "the same data"
        )
    saved = _from_json(fields["seeds"])
    if len(saved) != len(plan.seeds):
        raise CheckpointError(
            f"the state has {len(saved)} random operators and this pipeline {len(plan.seeds)}; "
            "a dataset that was used twice must be the same object in both places"
        )
    draws = {seed: Draw(*draw) for seed, draw in zip(plan.seeds, saved, strict=True)}
    return State(draws, fields["started"], _from_json(fields["snapshot"]))
