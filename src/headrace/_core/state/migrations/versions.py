"""Versions 1 and 2, which have the outer keys of version 3. The first seals nothing."""

import contextlib
from collections.abc import Mapping
from typing import Any

from headrace._core.data.errors import CheckpointError
from headrace._core.plan.node import Node
from headrace._core.run.stamps import STAMP_TAG
from headrace._core.state import sealing
from headrace._core.state.fitting import Fit
from headrace._core.state.migrations import csv_guesses, fingerprints
from headrace._core.state.mixtures import Usage
from headrace._core.state.tree import Tree

VERSIONS = (1, 2)


def opened(fields: Mapping[str, Any]) -> dict[str, Any]:
    """What `sealing.opened` gives for version 3, but with the keys that `fit` needs for a tree."""
    if fields["version"] == 1:
        sealing.check(fields, sealed=())
    else:
        fields = sealing.opened(fields)
    snapshot, entries = _with_stamps(fields["snapshot"]), {}
    before, after = map(sealing.checksum_of_snapshot, (fields["snapshot"], snapshot))
    for k, (owner, places, reached) in fields.get("partitions", {}).items():
        entries[k] = [after if owner == before else owner, _with_stamps(places), reached, ""]
    changed = {"snapshot": snapshot, "partitions": entries, "take_overs": fields.get("late", [])}
    return {**fields, **changed}


def _with_stamps(value: Any) -> Any:
    """Files that are read by position had a tag of their own."""
    if isinstance(value, list | tuple):
        return list(map(_with_stamps, value))
    if not isinstance(value, Mapping) or "tag" not in value:
        return value
    if value["tag"] == "file sizes":
        return {"tag": STAMP_TAG, "content": [None, value["content"], None]}
    return {"tag": value["tag"], "content": _with_stamps(value["content"])}


def _fit_with_guesses(fields: Mapping[str, Any], tree: Tree, usage: Usage, *, strict: bool) -> Fit:
    try:
        return fingerprints.fit(fields, tree, usage, strict=strict)
    except CheckpointError:
        for earlier in csv_guesses.without_answers(tree):
            with contextlib.suppress(CheckpointError):
                return fingerprints.fit(fields, earlier, usage, strict=strict)
        raise


def fit(fields: Mapping[str, Any], tree: Tree, usage: Usage, *, strict: bool) -> Fit:
    found = _fit_with_guesses(fields, tree, usage, strict=strict)
    # Each partition had one share for ever. It finishes its current pass over that share.
    found.taking_over |= {b.node: 0 for b in tree.branches if _introduces_partitions(b.node)}
    return found


def _introduces_partitions(node: Node) -> bool:
    return bool(node.facts.partitions) and not any(s.facts.partitions for s in node.inputs)
