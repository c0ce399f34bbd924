"""What identifies a plan, in states and cache files."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from headrace._core.plan.node import Node

_LISTED_OPERATORS = 20
_LISTED_CHARACTERS = 100
_MOST_GUESSES = 4096  # At which operators were added.


def digest(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class Fingerprint(NamedTuple):
    """What identifies a plan: a digest of all of it, and its start in words for messages."""

    digest: str
    operators: list[str]
    last: str = ""  # The last operator, if it may change and is beyond those listed.
    flat: str = ""  # The digest with runs of an associative operator joined, if there are any.

    @staticmethod
    def of(plan: Node) -> "Fingerprint":
        nodes = described(plan)
        lines = list(map(line_of, nodes))
        last = lines[-1] * (nodes[-1].may_change_if_last and len(lines) > _LISTED_OPERATORS)
        listed = list(map(_shortened, lines[:_LISTED_OPERATORS]))
        return Fingerprint(_digest_of(nodes, lines), listed, last, _flat_digest(nodes, lines))

    def difference(self, saved: "Fingerprint") -> str:
        for before, now in itertools.zip_longest(
            saved.operators, self.operators, fillvalue="nothing"
        ):
            if before != now:
                return f"it has {before} where this pipeline has {now}"
        return f"they differ in their wiring, or after the first {_LISTED_OPERATORS} operators"


def described(plan: Node) -> list[Node]:
    return [node for node in plan.walk() if node.in_fingerprint]


def line_of(node: Node) -> str:
    return f"{node.operator}({node.arguments()})"


def _digest_of(nodes: Iterable[Node], lines: Iterable[str]) -> str:
    return digest("\n".join(f"{len(n.inputs)} {x}" for n, x in zip(nodes, lines, strict=True)))


def _flat_digest(nodes: Sequence[Node], lines: Sequence[str]) -> str:
    inputs: dict[int, int] = {}  # By the number of each node that stays.
    waiting: list[int] = []  # Nodes that are the input of none so far.
    for number, node in enumerate(nodes):
        inputs[number], start = len(node.inputs), len(waiting) - len(node.inputs)
        if node.is_associative and lines[waiting[start]] == lines[number]:
            inputs[number] += inputs.pop(waiting[start]) - 1
        waiting[start:] = [number]
    if len(inputs) == len(nodes):
        return ""
    return digest("\n".join(f"{count} {lines[number]}" for number, count in inputs.items()))


def added_since(saved: Fingerprint, plan: Node) -> list[Node] | None:
    """The operators without which `plan` is the saved one, but for what its last may change."""
    nodes = described(plan)
    lines = {node: line_of(node) for node in nodes}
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
