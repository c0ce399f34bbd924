"""Lowering `shard_batches(partitions=)`: to an exchange over this rank's shares of the rows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from headrace._core.data.errors import warn
from headrace._core.formats.reader import Reader
from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.batching.by_tokens import BatchByTokens
from headrace._core.ops.combining.chain import Repeat
from headrace._core.ops.combining.select import Sample
from headrace._core.ops.partitions.rotation import LateRotation, Rotation
from headrace._core.ops.partitions.rows import EveryKth, ScatteredTurns, Undivided
from headrace._core.ops.partitions.steps import BatchExchange, WholeBatchExchange
from headrace._core.ops.ranks.shard_batches import ShardBatches
from headrace._core.ops.shuffling.blocks import BlockShuffle
from headrace._core.ops.shuffling.shuffle import GlobalShuffle
from headrace._core.ops.slicing import Skip, Take
from headrace._core.ops.windowing.grouping import Bucket
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node
from headrace._core.plan.shares import Partition, Share, Turns
from headrace._core.planner.positions import by_position
from headrace._core.planner.threads import ThreadQuota


def lower_partitions(node: ShardBatches, batches: Node) -> Node:
    """`batches` is the lowered input of `node`."""
    total, own = node.partitions or 1, node.facts.partitions or ()
    if batches.facts.partitions is not None:
        raise ValueError("shard_batches with partitions cannot follow another shard_batches")
    rows = _rows_to_divide(node, batches)
    splitter = _Splitter(ThreadQuota(len(own)))
    inputs = tuple(splitter(rows, Partition(total, k)) for k in own)
    earlier = functools.partial(_taking_over, splitter, rows, total, own)
    facts, threads = node.facts, splitter.quota.threads
    names: dict[str, Any] = {"name": node.name, "identity": node.identity}
    if not isinstance(batches, Batch):
        return WholeBatchExchange(inputs, facts, total, node.ranks, threads, earlier, **names)
    if not facts.endless and inputs[0].facts.indexed:
        longest = max(splitter(rows, Partition(total, k)).cardinality for k in range(total))
        facts = facts.sized(-(-longest * total // batches.sizes[0]))
    fields = inputs, facts, total, node.ranks, threads, earlier, batches, node.pad
    return BatchExchange(*fields, **names)


def _rows_to_divide(node: ShardBatches, batches: Node) -> Node:
    total, ranks = node.partitions or 1, node.ranks.total
    if isinstance(batches, BatchByTokens):
        if total % ranks or node.pad or not batches.facts.endless:
            raise ValueError(
                f"after {batches.title}, partitions={total} needs an input that repeats, no "
                f"remainder='pad', and a number of ranks that divides it, got num_shards={ranks}; "
                "change that, or leave partitions out"
            )
        return batches
    if not (isinstance(batches, Batch) and len(batches.sizes) == 1):
        raise ValueError(
            "with partitions, shard_batches must come straight after batch, padded_batch, "
            f"ragged_batch or batch_by_tokens, but it follows {batches.title}; move that after "
            "it, or before the batch"
        )
    if (size := batches.sizes[0]) % total or size % ranks:
        raise ValueError(
            f"partitions={total} and num_shards={ranks} must both divide the batch size {size}; "
            "change one of them"
        )
    if not batches.facts.endless and not (node.pad and (node.agree or ranks == 1)):
        raise ValueError(
            "the partitions of a finite input end at different steps; repeat the input (each one "
            "of a mixture, with any take after shard_batches), or pass remainder='pad' and, on "
            "several ranks, agree=hr.torch.any_rank"
        )
    return batches.source


def _leaves_out_last_rows(node: Node) -> bool:
    """Each partition's copy would leave out rows of its own, and so together far more."""
    if node.facts.endless:
        return False
    if isinstance(node, Batch | Bucket):
        return node.drop_remainder
    stops_early = node.operator == "mix" or (isinstance(node, Sample) and node.stop_on_empty)
    return stops_early and len(node.inputs) > 1


class _Splitter:
    """Makes partitions' shares of nodes, each only once and only when it is needed."""

    def __init__(self, quota: ThreadQuota) -> None:
        self.quota = quota
        self._shares: dict[tuple[Node, Share], Node] = {}
        self._hands: dict[tuple[Node, bool], Callable[[int], Node] | None] = {}
        self._wholes: dict[Node, Node] = {}

    def __call__(self, node: Node, share: Share) -> Node:
        assert isinstance(share, Partition)
        if (found := self._shares.get((node, share))) is None:
            made = self._split(node, share) or self._dealt(node, share)
            found = self._shares.setdefault((node, share), made)  # Threads may build hands.
        return found

    def _split(self, node: Node, share: Partition) -> Node | None:
        if share.total > 1:
            if isinstance(node, Repeat) and node.facts.endless and not node.source.facts.endless:
                return self._rotation(node, share)
            if self._stays_whole(node, share):
                return None
            if isinstance(node, BlockShuffle) and share.is_scattered:
                return node.over([self._dealt(node.source, share, node.block_size)])
        if isinstance(node, Reader) and not node.facts.indexed:
            key = node, share.is_scattered
            if key not in self._hands:
                self._hands[key] = node.hands(share.total, scattered=share.is_scattered)
            if hand := self._hands[key]:
                return self.quota.throughout(hand(share.number))
        own = node.split(share, self)
        return own and self.quota.at(own)

    def _stays_whole(self, node: Node, share: Partition) -> bool:
        is_global = isinstance(node, GlobalShuffle) and share.is_scattered
        return is_global or _leaves_out_last_rows(node)

    def hand(self, node: Node, total: int, number: int) -> Node:
        return self(node, Partition(total, number, is_scattered=True))

    def _rotation(self, node: Repeat, share: Partition) -> Node:
        hands = functools.partial(self.hand, node.source, share.total)
        first = hands(share.number)
        return Rotation(first, None, hands, share, name=node.name, identity=node.identity)

    def _dealt(self, node: Node, share: Partition, run: int = 1) -> Node:
        """A share of the elements of a node that itself stays whole."""
        total, number, is_scattered = share
        whole = self._wholes.get(node) or self._wholes.setdefault(node, self._whole(node, total))
        if total == 1:
            return whole
        if is_scattered or self._scatters_endless(node):
            run = max(1, min(run, whole.cardinality // total))
            return EveryKth(whole, ScatteredTurns(total, number, run))
        length = whole.length
        if length is None or whole.facts.position_cost > Cost.READ_AHEAD or whole.facts.mixes:
            return EveryKth(whole, Turns(total, number))  # A mixture's stages keep their order.
        start, stop = (length * n // total for n in (number, number + 1))
        return Take(Skip(whole, start), stop - start)

    def _scatters_endless(self, node: Node) -> bool:
        return node.facts.endless

    def _whole(self, node: Node, total: int) -> Node:
        for source in node.walk():
            if not source.inputs and source.facts.position_cost == Cost.IMPOSSIBLE:
                raise ValueError(
                    f"{source.title} cannot be divided among partitions; read from files or "
                    "arrays, or leave partitions out"
                )
        if total > 1 and not node.inputs:
            node = by_position(node)
        if total > 1 and node.facts.position_cost > Cost.READ_AHEAD:
            self._warn_of_whole(node, total)
        return Undivided(self.quota.throughout(node))

    def _warn_of_whole(self, node: Node, total: int) -> None:
        warn(
            f"{node.title} needs all of its input, so each of the {total} partitions runs "
            f"everything up to it; move {node.title} after shard_batches if you can"
        )


class _EarlierSplitter(_Splitter):
    """Makes the shares that states of version 2 were saved over. A repeat read the same contiguous
    share in every pass, and each operator that could run on a share did so.
    """

    def __init__(self, present: _Splitter) -> None:
        super().__init__(present.quota)
        self._present = present

    def _stays_whole(self, node: Node, share: Partition) -> bool:
        return False

    def _scatters_endless(self, node: Node) -> bool:
        return False

    def _warn_of_whole(self, node: Node, total: int) -> None:
        """The present splitter has warned already."""

    def _rotation(self, node: Repeat, share: Partition) -> Node:
        hands = functools.partial(self._present.hand, node.source, share.total)
        first = self(node.source, share)
        return LateRotation(first, None, hands, share, name=node.name, identity=node.identity)


def _taking_over(present: _Splitter, rows: Node, total: int, own: Sequence[int]) -> list[Node]:
    splitter = _EarlierSplitter(present)
    return [splitter(rows, Partition(total, k)) for k in own]
