"""How the first release knew its snapshots and unfinished saves. It only serves to find those."""

import contextlib
import hashlib
from collections.abc import Iterator

import numpy as np

from headrace._core.data import serialize
from headrace._core.data.block import Block
from headrace._core.data.elements import object_array
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node
from headrace._core.run.opening import open_indexed, peek_context
from headrace._core.storage.urls import without_secrets

_MOST_ROWS, _MOST_BYTES = 1 << 16, 64 << 20  # Of all sources together.
_DIVIDING = ("shard", "shard_batches", "from_handle")


def released_origin(plan: Node) -> str:
    """A digest of the rank, the arrays and the whole paths, which states leave out on purpose."""
    nodes = list(plan.walk())
    digest = hashlib.sha256(
        str([node.settings() for node in nodes if node.operator in _DIVIDING]).encode()
    )
    sources = [node for node in nodes if _is_in_memory(node)]
    for source in sources:
        for content in _samples(source, len(sources)):
            digest.update(content)
    return digest.hexdigest()[:16]


def _is_in_memory(node: Node) -> bool:
    is_free = node.facts.position_cost == Cost.FREE and not node.facts.runs_user_code
    return is_free and not node.inputs and node.cardinality > 0


def _samples(source: Node, source_count: int) -> Iterator[bytes]:
    """All rows, or evenly spaced ones if there are many: an array may be a huge memmap."""
    with contextlib.closing(open_indexed(source, peek_context(source))) as rows:
        last = _stored(rows.gather(np.array([source.cardinality - 1])))
        if not last:
            return
        yield last
        count = max(1, min(_MOST_ROWS, _MOST_BYTES // len(last)) // source_count)
        positions = np.arange(0, source.cardinality, -(-source.cardinality // count))
        for part in np.array_split(positions, min(len(positions), 16)):
            yield _stored(rows.gather(part))


def _stored(block: Block) -> bytes:
    columns = list(map(_unsigned, block.columns))
    try:
        return serialize.dump_block(Block(block.structure, columns, block.rows))
    except (TypeError, ValueError):  # Python objects have no bytes that last from run to run.
        return b""


def _unsigned(column: object) -> object:
    """A URL that is signed anew still names the same file."""
    if not (isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1):
        return column
    return object_array(
        [without_secrets(x) if isinstance(x, str) and "://" in x[:32] else x for x in column]
    )
