"""The checkpoint format; docs/formats.md describes it."""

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
from headrace._core.run.take_overs import TakeOver, TakeOvers
from headrace._core.state import sealing
from headrace._core.state.fingerprint import digest_of
from headrace._core.state.fitting import Comparison, Fit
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
    take_overs: TakeOvers
    reached: Mapping[Identity, int]  # See `run.journal.Reach`.
    files: Recorded
    looks: int = 0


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
    taken = {int(k): _from_json(entry[4:]) for k, entry in entries if entry[0] == ours}
    reached = list(map(max, zip(*counts, strict=True)))
    files: dict[int | None, str] = {None: "".join(state.get("files", "") for state in each)}
    for k, entry in entries:
        files[int(k)] = files.get(int(k), "") + entry[3]
    return first | {"partitions": places, "taken": taken, "reached": reached, "files": files}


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
        histories = state.take_overs.by_operator
        branches = self._tree.branches if histories else []
        take_overs = [(b.number, t) for b in branches for t in histories.get(b.node.identity, ())]

        def taken_in(k: int | None) -> list[Any]:
            return [(one.places or {}).get(k) for _, one in take_overs]

        reached = [state.reached.get(node.identity, 0) for node in self._tree.mixtures]
        optional = {
            "epoch": not plan.seeds and _to_json(state.epoch),
            "looks": _to_json(state.looks),
            "take_overs": [
                _to_json((number, place, one.earlier)[: 3 if one.earlier else 2])
                for (number, one), place in zip(take_overs, taken_in(None), strict=True)
            ],
            "reached": reached,
            "contents": state.snapshot.position and self._contents,
            "files": "".join(text for k, text in state.files.items() if k not in places),
        }
        rest = {key: value for key, value in optional.items() if value}
        fields["snapshot"] = seal({"snapshot": snapshot} | rest, owner)
        if self._own:
            ours = sealing.checksum_of_snapshot(snapshot)
            fields["partitions"] = {}
            for k, own in places.items():
                entry = [ours, _to_json(own), reached, state.files.get(k, "")]
                entry += _to_json(taken_in(k)) if any(taken_in(k)) else ()
                fields["partitions"][str(k)] = seal(entry, f"{owner} {k}")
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
        if any(entry[2:] for entry in fields.get("take_overs", ())):
            usage.distrust_positions()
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
        take_overs = self._take_overs(fields, fit) if snapshot.position else TakeOvers()
        files = {k: text for k, text in fields["files"].items() if k is None or k in self._own}
        started, looks = fields["started"], int(fields.get("looks", 0))
        return State(draws, started, snapshot, epoch, take_overs, fit.reached, files, looks)

    def _take_overs(self, fields: Mapping[str, Any], fit: Fit) -> TakeOvers:
        histories: dict[Identity, list[TakeOver]] = {}
        taken = fields["taken"]
        for index, (number, place, *size) in enumerate(_from_json(fields.get("take_overs", ()))):
            if not place and (missing := [k for k in self._own if k not in taken]):
                raise CheckpointError(
                    f"the pipeline was changed in this pass, and the state does not say where in "
                    f"partition {missing[0]}; give load_state_dict the list of all ranks' states"
                )
            places = {None: place} | {k: taken[k][index] for k in self._own if taken.get(k)}
            if node := fit.nodes.get(number):
                known = {k: place for k, place in places.items() if place}
                histories.setdefault(node.identity, []).append(TakeOver(sum(size), known))
        for node, earlier in fit.taking_over.items():
            histories.setdefault(node.identity, []).append(TakeOver(earlier))
        return TakeOvers(
            histories, dropped_short_batches=fields["version"] < VERSION, reached=fit.reached
        )
