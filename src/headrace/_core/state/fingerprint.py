"""One digest of a whole plan, as cache files and saved datasets store it."""

from collections.abc import Iterable
from typing import NamedTuple

from headrace._core.plan.node import Node


def digest(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class Fingerprint(NamedTuple):
    digest: str

    @staticmethod
    def of(plan: Node) -> "Fingerprint":
        nodes = described(plan)
        return Fingerprint(digest_of(nodes, map(line_of, nodes)))


def described(plan: Node) -> list[Node]:
    """The nodes that decide the elements, inputs first."""
    return [node for node in plan.walk() if node.in_fingerprint]


def line_of(node: Node) -> str:
    return f"{node.operator}({node.arguments()})"


def digest_of(nodes: Iterable[Node], lines: Iterable[str]) -> str:
    return digest("\n".join(f"{len(n.inputs)} {x}" for n, x in zip(nodes, lines, strict=True)))
