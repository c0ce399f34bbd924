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
from headrace._core.run.stamps import Recorded
from headrace._core.run.take_overs import TakeOver
from headrace._core.state import sealing
from headrace._core.state.fingerprint import digest_of
from headrace._core.state.fitting import Comparison
from headrace._core.state.migrations import versions
from headrace._core.state.mixtures import Usage
from headrace._core.state.sealing import replace_partitions, seal
from headrace._core.state.tree import Saved, Tree

FORMAT = "headrace-iterator"
VERSION = 3
_MOST_SOURCES = 64
_LARGEST_JSON_INTEGER = 2**31 - 1


class State(NamedTuple):
    draws: dict[Seed, Draw]
    started: bool  # Whether the epoch has been used up.
    snapshot: Snapshot
    epoch: int  # It is stored only for a plan without seeds, which have their own.
    take_overs: dict[Identity, TakeOver]
    reached: Mapping[Identity, int]  # See `run.journal.Reach`.
    files: Recorded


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
    return sealing.opened(fields)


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
    ours = sealing.checksum_of_snapshot(first["snapshot"])
    places = {int(k): dict(_from_json(entry[1])) for k, entry in entries if entry[0] == ours}
    reached = list(map(max, zip(*counts, strict=True)))
    files: dict[int | None, str] = {None: "".join(state.get("files", "") for state in each)}
    for k, entry in entries:
        files[int(k)] = files.get(int(k), "") + entry[3]
    return first | {"partitions": places, "reached": reached, "files": files}


class Codec:
    """Writes and reads the states of one plan."""

    def __init__(self, plan: Node) -> None:
        self._plan, self._own = plan, plan.facts.partitions or ()
        self._tree = tree = Tree(plan)
        nodes, lines = [b.node for b in tree.branches], [b.line for b in tree.branches]
        self._fingerprint, self._operators = digest_of(nodes, lines), json.dumps(tree.entries())

    @functools.cached_property
    def _contents(self) -> dict[str, str]:
        found = ((str(b.number), b.contents) for b in self._tree.branches if b.contents)
        return dict(itertools.islice(found, _MOST_SOURCES))

    def encode(self, state: State) -> dict[str, Any]:
        plan = self._plan
        fields: dict[str, Any] = {
            "format": FORMAT,
            "version": VERSION,
            "fingerprint": self._fingerprint,
            "operators": json.loads(self._operators),
            "seeds": _to_json([state.draws[seed] for seed in plan.seeds]),
            "started": state.started,
        }
        fields["checksum"] = owner = sealing.checksum_of(fields)
        snapshot, places = self._taken_apart(state.snapshot)
        branches = self._tree.branches if state.take_overs else []
        take_overs = [(b.number, state.take_overs.get(b.node.identity)) for b in branches]
        reached = [state.reached.get(node.identity, 0) for node in self._tree.mixtures]
        optional = {
            "epoch": not plan.seeds and _to_json(state.epoch),
            "take_overs": _to_json([(number, one.place) for number, one in take_overs if one]),
            "reached": reached,
            "contents": state.snapshot.position and self._contents,
            "files": "".join(text for k, text in state.files.items() if k not in places),
        }
        rest = {key: value for key, value in optional.items() if value}
        fields["snapshot"] = seal({"snapshot": snapshot} | rest, owner)
        if self._own:
            ours = sealing.checksum_of_snapshot(snapshot)
            fields["partitions"] = {
                str(k): seal([ours, _to_json(own), reached, state.files.get(k, "")], f"{owner} {k}")
                for k, own in places.items()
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

    def decode(self, states: Any, lowered: Node, *, strict: bool) -> State:
        fields = _joined(states)
        snapshot = self._put_together(fields["snapshot"], fields["partitions"])
        saved = [Draw(*draw) for draw in _from_json(fields["seeds"])]
        usage = Usage(lowered, snapshot.position, fields["reached"])
        if fields["version"] == VERSION:
            comparison = Comparison(self._tree, usage, fields.get("contents", {}), strict=strict)
            fit = comparison.fit(Saved.of(fields["operators"]), len(saved))
        else:
            fit = versions.fit(fields, self._tree, usage, strict=strict)
        if not fit.keeps_bookmarks:
            snapshot = Snapshot(snapshot.position)
        epoch = max((draw.epoch for draw in saved), default=int(fields.get("epoch", 0)))
        draws = {seed: Draw(seed.value, epoch) for seed in self._plan.seeds}
        draws |= {seed: saved[number] for seed, number in fit.seeds.items()}
        take_overs = {node.identity: TakeOver() for node in fit.taking_over}
        for number, place in _from_json(fields.get("take_overs", ())):
            if node := fit.nodes.get(number):
                take_overs[node.identity] = TakeOver(place)
        if not snapshot.position:
            take_overs = {}
        files = {k: text for k, text in fields["files"].items() if k is None or k in self._own}
        return State(draws, fields["started"], snapshot, epoch, take_overs, fit.reached, files)
