"""What to try next on a pipeline's slowest stage. It names only what that pipeline can take."""

from collections.abc import Sequence

from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.combining.nested import FlatMap
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.prefetch import Prefetch, WorkerPrefetch
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node
from headrace._core.stats.profile import Timing

_CHEAP_ROW_SECONDS = 20e-6
_WORKERS = "prefetch(hr.AUTOTUNE, workers=hr.AUTOTUNE, executor='process')"


def advice(node: Node, stage: Timing, nodes: Sequence[Node]) -> str:
    later = [other for other in nodes if other is not node and node in other.walk()]
    is_cheap = stage.seconds < stage.rows * _CHEAP_ROW_SECONDS
    is_batched = any("batch" in other.operator for other in nodes)
    if own := _for_operator(node, stage, later, is_cheap=is_cheap):
        return own
    if is_cheap and not is_batched:
        return "batch the rows, which spreads the cost of each step over many"
    return _for_whole(nodes[-1], later) + "; or cache() this stage's rows" * _may_cache(node, later)


def _for_operator(
    node: Node, stage: Timing, later: Sequence[Node], *, is_cheap: bool
) -> str | None:
    if isinstance(node, Map) and node.operator in ("map", "random_map"):
        is_by_row = not stage.note.startswith("vectorised") and node.operator == "map"
        if is_cheap and is_by_row and later and type(later[0]) is Batch:
            return "write this function for a whole batch, and put it after batch"
        if not (is_cheap or node.calls or node.executor or _workers_of(later)):
            return "give it num_parallel_calls=hr.AUTOTUNE; or, if it holds the GIL, " + _for_whole(
                later[-1] if later else node, []
            )
    if isinstance(node, FlatMap) and not (is_cheap or node.schedule.parallel_calls):
        return "use interleave with num_parallel_calls, or return fewer and larger datasets"
    return None


def _workers_of(later: Sequence[Node]) -> WorkerPrefetch | None:
    return next((node for node in later if isinstance(node, WorkerPrefetch)), None)


def _for_whole(plan: Node, later: Sequence[Node]) -> str:
    nodes = list(plan.walk())
    obstacles = [
        node
        for node in nodes
        if node.position_cost == Cost.IMPOSSIBLE
        and not (isinstance(node, Batch) or node.operator == "shard_batches" or node.is_row_wise)
    ]
    is_divided = len(plan.facts.partitions or ()) > 1 or not obstacles
    workers = _workers_of(later)
    if is_divided and workers:
        return "give prefetch more workers, or add machines with executor='ray'"
    if is_divided:
        return f"end the pipeline with {_WORKERS}"
    if any(not node.inputs for node in obstacles):
        if workers or any(isinstance(node, Prefetch) for node in later):
            return "let the source give only keys or paths, and load them in a parallel map"
        return "end the pipeline with prefetch(hr.AUTOTUNE), so that it overlaps training"
    ending = "" if workers else f", and end the pipeline with {_WORKERS}"
    repeat = "" if plan.facts.endless else "repeat the input, "
    return f"{repeat}divide the batches with shard_batches(..., partitions=8){ending}"


def _may_cache(node: Node, later: Sequence[Node]) -> bool:
    """A cache would freeze random draws, and needs an input that ends."""
    is_cached = any(other.operator == "cache" for other in [node, *later])
    is_random = any(seed.varies and not seed.implicit for seed in node.seeds)
    return not (
        is_cached
        or is_random
        or node.facts.endless
        or (node.facts.position_cost == Cost.FREE and not node.facts.runs_user_code)
    )
