"""What the nodes that read a format have in common."""

from typing import Any

from headrace._core.formats.protocol import Format
from headrace._core.ops.combining.nested import Expansion
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import frozen


@frozen
class Reader(Expansion):
    """Each element of its input names a file, or a piece of one."""

    format: Format

    @property
    def operator(self) -> str:
        return self.format.operator

    def declare(self, facts: Facts) -> Facts:
        return super().declare(facts).fallible()._replace(spec_is_known=self.format.spec_is_known)

    def spec(self) -> Any:
        return self.format.spec()
