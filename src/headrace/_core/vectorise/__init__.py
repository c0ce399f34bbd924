"""Running a row function once a block, where that gives the same bits.

`bytecode` and `purity` prove that a function touches nothing outside itself, and rebuild it over
read-only copies of what its names refer to. `blocks` calls that on `stand_ins`, whose operations
are listed in `rules`. Whatever else happens, the block takes the row path.
"""

from collections.abc import Callable
from typing import Any, Protocol

from headrace._core.data.block import Block
from headrace._core.plan.node import Node


class BlockFunction(Protocol):
    def is_pure(self) -> bool: ...

    def __call__(self, block: Block, *, any_size: bool = False) -> Block | None:
        """Just what the row path would give, or None. It leaves `block` as it was.

        Small blocks are not worth a call, unless they are rare: then `any_size` keeps the results
        in columns, since one block of objects turns a whole batch or shuffle buffer into objects.
        """

    def rows_within(self, most_bytes: int) -> int:
        """How many rows are best for one call, if no array of theirs may be larger."""

    def conditions(self) -> object | None:
        """Equal at two times only if the function does the same at both. None if not known."""

    def describe(self, spec: Any) -> str:
        """Whether it is vectorised, by its runs so far, or else for rows of `spec` if given."""


def vectorised(function: Callable[..., Any], node: Node) -> BlockFunction:
    """The rules are loaded when they are first needed."""
    from headrace._core.vectorise.blocks import History, Vectorised

    return Vectorised(function, node.kept(History))
