"""Running a row function once a block, where that gives the same bits.

`bytecode` and `purity` prove that a function touches nothing outside itself, and rebuild it over
read-only copies of what its names refer to. `blocks` calls that on `stand_ins`, whose operations
are listed in `rules`. Whatever else happens, the block takes the row path.
"""

from collections.abc import Callable
from typing import Any

from headrace.engine.plan import Node
from headrace.ops.mapping.block_function import BlockFunction


def vectorised(function: Callable[..., Any], node: Node) -> BlockFunction:
    """The hook of `Map` and `Filter` nodes. The rules are loaded when they are first needed."""
    from headrace.planner.vectorise.blocks import History, Vectorised

    return Vectorised(function, node.kept(History))
