"""Whether a state of version 1 or 2 fits. It has a digest of the whole plan, and no tree."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from headrace._core.plan.node import Node
from headrace._core.state.fingerprint import digest, digest_of, line_of
from headrace._core.state.fitting import (
    Fit,
    other_pipeline,
    other_seeds,
    reorders_parts,
    saved_form,
    shuffles_all,
    size_of,
)
from headrace._core.state.migrations.outline import fit_by_outline
from headrace._core.state.mixtures import Usage
from headrace._core.state.tree import OPERATORS_IN_WORDS, Tree, in_words

_MOST_GUESSES = 4096  # At which operators were added.


def fit(fields: Mapping[str, Any], tree: Tree, usage: Usage, *, strict: bool) -> Fit:
    nodes = [branch.node for branch in tree.branches]
    lines = [branch.line for branch in tree.branches]
    found = Fit()
    added: list[Node] | None = None
    if fields["fingerprint"] == digest_of(nodes, lines):
        added = []
    elif fields.get("flat", fields["fingerprint"]) == _flat_digest(nodes, lines):
        added, found.keeps_bookmarks = [], False
    elif not strict:
        added = _added_since(fields, nodes, lines)
        if added is None and (sizes := _sizes_since(fields, nodes, lines)):
            added, found.taking_over = [], sizes
            usage.distrust_positions()
    if added is None:
        if by_outline := fit_by_outline(fields, tree, usage, strict=strict):
            return by_outline
        raise other_pipeline(_difference(fields["operators"], lines))
    if len(fields["seeds"]) != len(tree.seeds):
        raise other_seeds(len(fields["seeds"]), len(tree.seeds))
    found.seeds = dict(tree.seeds)
    found.taking_over |= dict.fromkeys(added, 0)
    found.nodes = dict(enumerate(node for node in nodes if node not in added))
    found.reached = {n.identity: k for n, k in zip(tree.mixtures, usage.reached, strict=False)}
    return found


def _difference(saved: Sequence[str], lines: Sequence[str]) -> str:
    ours = map(in_words, lines[:OPERATORS_IN_WORDS])
    for before, now in itertools.zip_longest(saved, ours, fillvalue="nothing"):
        if before != now:
            return f"it has {before} where this pipeline has {now}"
    return f"they differ in their wiring, or after the first {OPERATORS_IN_WORDS} operators"


def _flat_digest(nodes: Sequence[Node], lines: Sequence[str]) -> str:
    """The digest with runs of `concatenate` joined."""
    inputs: dict[int, int] = {}  # By the number of each node that stays.
    waiting: list[int] = []  # Nodes that are the input of none so far.
    for number, node in enumerate(nodes):
        inputs[number], start = len(node.inputs), len(waiting) - len(node.inputs)
        if node.operator == "concatenate" and lines[waiting[start]] == lines[number]:
            inputs[number] += inputs.pop(waiting[start]) - 1
        waiting[start:] = [number]
    return digest("\n".join(f"{count} {lines[number]}" for number, count in inputs.items()))


def _added_since(
    fields: Mapping[str, Any], nodes: list[Node], lines: Sequence[str]
) -> list[Node] | None:
    """The operators without which the plan is the saved one, but for the count of a last `take`."""
    by_node = dict(zip(nodes, lines, strict=True))
    optional = [n for n in nodes if n.operator == "ignore_errors" and nodes.count(n) == 1]
    guesses = (itertools.combinations(optional, count) for count in range(len(optional) + 1))
    for added in itertools.islice(itertools.chain.from_iterable(guesses), _MOST_GUESSES):
        others = [node for node in nodes if node not in added]
        text, last = [by_node[n] for n in others], fields.get("last", fields["operators"][-1])
        if others[-1].operator == "take" and last.startswith("take("):
            text[-1] = last
        if digest_of(others, text) == fields["fingerprint"]:
            return list(added)
    return None


def _sizes_since(
    fields: Mapping[str, Any], nodes: list[Node], lines: Sequence[str]
) -> dict[Node, int]:
    """The sizes with which the plan is the saved one. Only its first operators are in words."""
    sizes: dict[Node, int] = {}
    text = list(lines)
    for number, (node, label) in enumerate(zip(nodes, fields["operators"], strict=False)):
        saved_files = sizes.get(node.inputs[0], 0) if node.operator == "shuffle" else 0
        is_of_files = saved_files and not node.inputs[0].inputs
        if is_of_files and nodes[-1].facts.partitions and reorders_parts(node, label, saved_files):
            return {}
        if label == in_words(lines[number]) or nodes.count(node) > 1:
            continue
        if earlier := saved_form(node, label):
            sizes[node], text[number] = size_of(earlier), line_of(earlier)
        elif node.inputs and shuffles_all(node, label, sizes.get(node.inputs[0], 0)):
            text[number] = label
    return sizes if digest_of(nodes, text) == fields["fingerprint"] else {}
