"""Lowering `shard_batches` without partitions, so that a rank does only its share."""

from collections.abc import Sequence
from typing import Any

from headrace._core.data.errors import DataError
from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.batching.by_tokens import BatchByTokens
from headrace._core.ops.batching.padding import PaddedBatch
from headrace._core.ops.batching.unbatch import Unbatch
from headrace._core.ops.combining.chain import Concatenate, Repeat
from headrace._core.ops.combining.select import Choose, Sample
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.ranks.batches import RankBatches
from headrace._core.ops.ranks.deferred import Deferred, Resolved
from headrace._core.ops.ranks.own_rows import OwnRows
from headrace._core.ops.ranks.shard_batches import ShardBatches
from headrace._core.ops.ranks.slices import RankSlices
from headrace._core.ops.ranks.steps import InStep
from headrace._core.ops.slicing import Skip, Take
from headrace._core.ops.windowing.grouping import Bucket, Grouping
from headrace._core.plan.facts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Cost
from headrace._core.plan.node import Node, NotByPosition
from headrace._core.plan.shares import Share
from headrace._core.planner.positions import by_position
from headrace._core.run.opening import Transparent


def lower_slices(node: ShardBatches, batches: Node) -> Node:
    """`batches` is the lowered input of `node`."""
    maker = batcher(batches)
    _check(node, maker)
    names: dict[str, Any] = {"name": node.name, "identity": node.identity}
    common = node.ranks, node.remainder, _steps(node, batches)
    pads_whole = node.same_shapes and isinstance(batches, PaddedBatch)
    if isinstance(batches, Batch) and len(batches.sizes) == 1 and not pads_whole:
        rows, repeated = _own_rows(node, batches)
        return RankBatches(rows, *common, repeated, batches, **names)
    # After a function, nobody knows what its results would have to be padded with.
    is_padded = isinstance(maker, PaddedBatch | Bucket | BatchByTokens)
    padding = vars(maker)["padding"] if is_padded and batcher(batches, Map) is maker else None
    whole = isinstance(maker, BatchByTokens)
    return RankSlices(batches, *common, _repeated_work(batches), whole, padding, **names)


def batcher(node: Node, *others: type[Node]) -> Node | None:
    """The last operator that makes batches or windows, unless a later one undoes them."""
    while not (isinstance(node, (Batch, BatchByTokens, Grouping, *others)) or _is_window(node)):
        if not node.inputs or isinstance(node, Unbatch) or node.operator == "pack":
            return None
        node = node.inputs[0]
    return node


def _is_window(node: Node) -> bool:
    return node.operator == "window"


def full_sizes(maker: Node | None) -> Sequence[int]:
    """The sizes of the full batches that `maker` makes, if they are known."""
    return maker.sizes if isinstance(maker, Batch | Bucket) else ()


def _check(node: ShardBatches, maker: Node | None) -> None:
    if maker is None or _is_window(node.source):
        raise ValueError(
            "shard_batches must follow batch, or another operator that makes batches; to divide "
            "single rows or windows, use shard"
        )
    for size in full_sizes(maker):
        if size % node.ranks.total and not node.pad:
            raise ValueError(
                f"the batch size {size} does not divide by num_shards={node.ranks.total}; "
                "change one of them, or pass remainder='pad'"
            )


def _short_sizes(node: Node) -> set[int] | None:
    """The sizes of the short batches among these elements; None if they may be any."""
    if isinstance(node, Batch | Bucket) and (node.drop_remainder or node.source.facts.endless):
        return set()
    if isinstance(node, Batch):
        rows = node.source.length
        return None if rows is None or len(node.sizes) > 1 else {rows % node.sizes[0]} - {0}
    if batcher(node) is node:
        return None
    each = [_short_sizes(source) for source in node.inputs if batcher(source)]
    return None if None in each else set().union(*filter(None, each))


def always_divides(batches: Node, ranks: int) -> bool:
    sizes = _short_sizes(batches)
    return sizes is not None and not any(size % ranks for size in sizes)


def _steps(node: ShardBatches, batches: Node) -> int:
    """How many steps each rank takes, assuming that no function changes the size of a batch."""
    count, ranks = batches.cardinality, node.ranks.total
    if count in (0, INFINITE_CARDINALITY) or ranks == 1:
        return count
    if isinstance(batcher(batches), BatchByTokens):
        return UNKNOWN_CARDINALITY
    sizes = _short_sizes(batches)
    if node.pad or count < 0:
        return count
    if sizes is None:
        return UNKNOWN_CARDINALITY
    if not any(size % ranks if node.remainder else size < ranks for size in sizes):
        return count
    passes = 1  # Each pass ends with a short batch that gets no step of its own.
    while batches.is_row_wise or isinstance(batches, Repeat):
        passes *= (batches.count or 1) if isinstance(batches, Repeat) else 1
        batches = batches.inputs[0]
    if not isinstance(batches, Batch):
        return UNKNOWN_CARDINALITY
    if count == passes and not node.remainder:  # There is no full batch to join.
        return max(1, passes // -(-ranks // min(sizes)))
    return count - passes


def _own_rows(node: ShardBatches, batches: Batch) -> tuple[Node, str]:
    """The input of `RankBatches`, and the work that the ranks cannot divide."""
    rows = batches.source
    if rows.facts.indexed:
        return rows, ""
    repeated, obstacle = "", "no function runs on the rows, so streaming is quicker"
    try:
        if rows.facts.runs_user_code or rows.facts.position_cost == Cost.IMPOSSIBLE:
            return by_position(rows, quickly=True), ""
    except (NotByPosition, DataError, OSError) as problem:
        obstacle = str(problem).partition(";")[0]

    def own(rows: Node, share: Share) -> Node:
        nonlocal repeated
        if rows.is_row_wise and (picked := rows.split(share, own)):
            return picked
        maps: dict[Node, Deferred] = {}
        common = _deferring(rows, maps) if node.ranks.total > 1 else rows
        repeated = _repeated_work(common)
        picked = OwnRows(common, node.ranks, node.remainder, batches, obstacle)
        for later in maps.values():
            written = later.map
            picked = Resolved(picked, written, rows, name=written.name, identity=written.identity)
        return picked

    turns = node.ranks._replace(run=-(-batches.sizes[0] // node.ranks.total))
    return own(rows, turns), repeated


def _deferring(node: Node, maps: dict[Node, Deferred]) -> Node:
    """`node` without the maps whose results it only hands on. They go to `maps`, inputs first."""
    if isinstance(node, Map):
        if node not in maps:
            maps[node] = Deferred(_deferring(node.source, maps), node)
        return maps[node]
    if isinstance(node, Sample | Choose):
        guide = node.inputs[len(node.datasets) :]
        return node.over([*(_deferring(source, maps) for source in node.datasets), *guide])
    if isinstance(node, Take | Skip | Repeat | Concatenate | Transparent) or node.operator == "mix":
        return node.over([_deferring(source, maps) for source in node.inputs])
    return node


def _repeated_work(plan: Node) -> str:
    """The last function in `plan` that runs in every epoch, in words."""
    if isinstance(plan, Map):
        return f"{plan.title} ({plan.settings()})"
    if plan.operator == "cache":
        return ""
    return next(filter(None, map(_repeated_work, plan.inputs)), "")


def lower_ignore_errors(node: Node, source: Node) -> Node:
    """An `ignore_errors` after `shard_batches` may drop rows, but never one rank's whole step."""

    def keeping(node: Node) -> Node:
        if isinstance(node, RankBatches):
            return node.over(keeps_good_rows=True)
        if node.is_row_wise or isinstance(node, Repeat):
            return node.over([keeping(node.inputs[0])])
        return node

    source = keeping(source)
    several = any(n.operator == "shard_batches" and n.facts.shards > 1 for n in source.walk())
    return node.over([InStep(source) if several else source])
