"""The checkpoint format; docs/checkpoints.md describes it."""

import functools
import itertools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace._core.data.checks import brief
from headrace._core.data.errors import CheckpointError
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw, Seed
from headrace._core.run.snapshot import Snapshot, Tagged
from headrace._core.run.take_overs import TakeOver
from headrace._core.state.fingerprint import Fingerprint, added_since, described, digest, line_of
from headrace._core.state.migrations import versions
from headrace._core.state.outline import Comparison, Match, Outline, outline_of
from headrace._core.state.sealing import checksum, checksum_of, opened, replace_partitions, seal

FORMAT = "headrace-iterator"
VERSION = 3
_LARGEST_JSON_INTEGER = 2**31 - 1


class State(NamedTuple):
    draws: dict[Seed, Draw]
    started: bool  # Whether the epoch has been used up.
    snapshot: Snapshot
    epoch: int  # It is stored only for a plan without seeds, which have their own.
    take_overs: dict[Identity, TakeOver]
    reached: Mapping[Identity, int]  # See `run.journal.Reach`.
    files: str  # See `run.opened_files`.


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


def _opened(fields: Any) -> dict[str, Any]:
    if not isinstance(fields, Mapping) or fields.get("format") != FORMAT:
        raise CheckpointError(f"state must be what state_dict() returned, got {brief(fields)}")
    if fields.get("version") in versions.VERSIONS:
        return versions.opened(fields)
    if fields.get("version") != VERSION:
        raise CheckpointError(
            f"the state has format version {brief(fields.get('version'))}, and this headrace "
            f"reads up to version {VERSION}; upgrade headrace"
        )
    return opened(fields)


def _joined(states: Any) -> dict[str, Any]:
    """One state, or those of several ranks as one."""
    is_list = isinstance(states, list | tuple) and states
    first, *others = each = list(map(_opened, states if is_list else [states]))
    for number, other in enumerate(others, 1):
        steps = first["snapshot"][0], other["snapshot"][0]
        if steps[0] != steps[1]:
            raise CheckpointError(
                f"state 0 was saved after {steps[0]} elements and state {number} after "
                f"{steps[1]}; save all ranks at the same step"
            )
        if any(first.get(key) != other.get(key) for key in ("fingerprint", "seeds", "epoch")):
            raise CheckpointError(
                f"states 0 and {number} differ in their pipelines, seeds or epochs; a list must "
                "hold the states of the ranks of one shard_batches"
            )
    entries = [item for state in each for item in state.get("partitions", {}).items()]
    counts = [state.get("reached", ()) for state in each] + [entry[2] for _, entry in entries]
    # The places of partitions mean nothing beside another snapshot of what follows them.
    ours = checksum(json.dumps(first["snapshot"]))
    places = {int(k): dict(_from_json(entry[1])) for k, entry in entries if entry[0] == ours}
    reached = list(map(max, zip(*counts, strict=True)))
    files = "".join(state.get("files", "") for state in each)
    return first | {"partitions": places, "reached": reached, "files": files}


class Codec:
    """Writes and reads the states of one plan."""

    def __init__(self, plan: Node) -> None:
        self._plan, self._fingerprint = plan, Fingerprint.of(plan)
        nodes = list(plan.walk())
        self._own = plan.facts.partitions or ()
        self._outline: Outline | None = None
        self._mixtures: list[Node] = []
        if any(node.timetable for node in nodes):  # Not `facts.mixes`: the plan may be remote.
            self._outline, self._mixtures = outline_of(plan, functools.cache(line_of), digest)

    def encode(self, state: State) -> dict[str, Any]:
        plan, fingerprint = self._plan, self._fingerprint
        fields: dict[str, Any] = {
            "format": FORMAT,
            "version": VERSION,
            "fingerprint": fingerprint.digest,
            "operators": list(fingerprint.operators),
            "seeds": _to_json([state.draws[seed] for seed in plan.seeds]),
            "started": state.started,
        }
        snapshot, places = self._taken_apart(state.snapshot)
        nodes = described(plan) if state.take_overs else []
        late = [(number, state.take_overs.get(node.identity)) for number, node in enumerate(nodes)]
        reached = [state.reached.get(node.identity, 0) for node in self._mixtures]
        optional = {
            "epoch": not plan.seeds and _to_json(state.epoch),
            "last": fingerprint.last,
            "flat": fingerprint.flat,
            "late": _to_json([(number, start.place) for number, start in late if start]),
            "outline": self._outline,
            "reached": reached,
            "files": state.files,
        }
        rest = {"snapshot": snapshot} | {key: value for key, value in optional.items() if value}
        fields["checksum"] = owner = checksum_of(fields)
        fields["snapshot"] = seal(rest, owner)
        if self._own:
            ours = checksum(json.dumps(snapshot))
            fields["partitions"] = {
                str(k): seal([ours, _to_json(places[k]), reached], f"{owner} {k}") for k in places
            }
        return fields

    def _taken_apart(self, snapshot: Snapshot) -> tuple[Any, dict[int, list[Any]]]:
        """The JSON of what all ranks share, and the numbered places of this rank's partitions."""
        places: dict[int, list[Any]] = {k: [] for k in self._own}
        numbers = itertools.count()

        def take(content: Any) -> tuple[()]:
            number = next(numbers)
            for k, place in content:
                places.get(k, []).append((number, place))
            return ()

        return _to_json(replace_partitions(snapshot, take) if places else snapshot), places

    def _put_together(self, snapshot: Any, places: Mapping[int, Mapping[int, Any]]) -> Snapshot:
        numbers = itertools.count()

        def put(_: Any) -> Any:
            number = next(numbers)
            return tuple((k, places[k][number]) for k in self._own if number in places.get(k, ()))

        whole = _from_json(snapshot)
        return Snapshot(*(replace_partitions(whole, put) if self._own else whole))

    def decode(self, states: Any, *, strict: bool) -> State:
        plan, ours, fields = self._plan, self._fingerprint, _joined(states)
        theirs = Fingerprint(
            fields["fingerprint"],
            fields["operators"],
            fields.get("last", ""),
            fields.get("flat", ""),
        )
        snapshot = self._put_together(fields["snapshot"], fields["partitions"])
        added: list[Node] | None = []
        match = None
        if theirs.digest != ours.digest:
            if (theirs.flat or theirs.digest) == (ours.flat or ours.digest):
                snapshot = Snapshot(snapshot.position)  # Its bookmarks nest in another way.
            elif strict or (added := added_since(theirs, plan)) is None:
                added, match = [], self._match(fields, snapshot.position, strict=strict)
                if match is None:
                    raise CheckpointError(
                        f"the state belongs to another pipeline: {ours.difference(theirs)}; build "
                        "the same pipeline over the same data"
                    )
        saved = [Draw(*draw) for draw in _from_json(fields["seeds"])]
        match = match or self._match_in_order(len(saved), fields["reached"])
        epoch = max((draw.epoch for draw in saved), default=int(fields.get("epoch", 0)))
        draws = {seed: Draw(seed.value, epoch) for seed in plan.seeds}
        draws |= {seed: saved[number] for seed, number in match.seeds.items()}
        take_overs = self._take_overs(fields, added or [])
        if fields["version"] in versions.VERSIONS and snapshot.position:
            take_overs = versions.partition_take_overs(plan) | take_overs
        started, files = fields["started"], fields["files"]
        return State(draws, started, snapshot, epoch, take_overs, match.reached, files)

    def _match(self, fields: Mapping[str, Any], position: int, *, strict: bool) -> Match | None:
        # Operators that start late go by their numbers, which an added input would shift.
        if self._outline is None or "outline" not in fields or "late" in fields:
            return None
        saved, now = Outline.from_json(fields["outline"]), self._outline
        if saved.last != now.last and (strict or not (saved.last and now.last)):
            return None
        return Comparison(self._plan, self._mixtures, position, fields["reached"]).match(saved, now)

    def _match_in_order(self, seed_count: int, reached: list[int]) -> Match:
        seeds = self._plan.seeds
        if seed_count != len(seeds):
            raise CheckpointError(
                f"the state has {seed_count} random operators and this pipeline {len(seeds)}; "
                "a dataset that was used twice must be the same object in both places"
            )
        rows = {node.identity: n for node, n in zip(self._mixtures, reached, strict=False)}
        return Match({seed: number for number, seed in enumerate(seeds)}, rows)

    def _take_overs(self, fields: Mapping[str, Any], added: list[Node]) -> dict[Identity, TakeOver]:
        take_overs = {node.identity: TakeOver() for node in added}
        for number, place in _from_json(fields.get("late", ())):
            node = [node for node in described(self._plan) if node not in added][number]
            take_overs[node.identity] = TakeOver(place)
        return take_overs
