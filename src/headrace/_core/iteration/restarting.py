"""Going on from the state of another pipeline; see `run.take_overs`."""

from contextlib import closing

from headrace._core.iteration.run import Run
from headrace._core.plan.node import Node
from headrace._core.planner.lowering import lower
from headrace._core.state import codec as state


def taking_over(written: Node, saved: state.State) -> tuple[Node, state.State]:
    """The plan that goes on from a state of another, and the state with all places known."""
    from headrace._core.planner import take_overs  # It imports the formats.

    plan = take_overs.amended(written, saved.take_overs)
    if saved.take_overs.are_settled:
        return plan, saved
    # Replaying up to a state may look ahead. From the snapshot that results, none is replayed.
    for is_last in False, True:
        survey, start = saved.take_overs._replace(surveyed={}), saved.snapshot
        with closing(Run(written, lower(plan), saved._replace(take_overs=survey), {})) as run:
            saved = saved._replace(snapshot=run.cursor.snapshot())
            if is_last or saved.snapshot == start:
                saved = saved._replace(take_overs=survey.settled())
                take_overs.check_not_used_up(plan, survey)
                break
    return plan, saved
