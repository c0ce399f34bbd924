"""Finding how far a state has used an operator that takes over; see `run.take_overs`."""

from headrace._core.data.block import Block
from headrace._core.data.errors import CheckpointError
from headrace._core.plan.node import Node
from headrace._core.run.cursor import Cursor, OneToOne
from headrace._core.run.take_overs import BETWEEN_EPOCHS


def surveyed(cursor: Cursor, node: Node) -> Cursor:
    """`cursor` makes the elements of `node`, which may be about to take over."""
    context = cursor.context
    take_overs = context.take_overs
    if take_overs.surveyed is None or not take_overs.is_surveying(node.identity):
        return cursor
    if take_overs.partition is not None and context.partition is None:
        raise CheckpointError(
            f"{node.title} cannot change in mid-pass, because a later operator makes every "
            f"partition run all of it; {BETWEEN_EPOCHS}"
        )
    key, watched = (node.identity, take_overs.partition), _RowByRow(context, cursor)
    latest = take_overs.surveyed.get(key)
    if latest is None or latest.context.passes <= context.passes:
        take_overs.surveyed[key] = watched
    return watched


class _RowByRow(OneToOne):
    """Whatever follows takes no more rows from it than the state depends on."""

    def _produce(self, wanted: int) -> Block | None:
        return self.source.next(1)
