"""The pass for partitions: from a plan to K copies, each over its own share of every source."""

import itertools
from collections.abc import Callable, Sequence

from headrace._core.data.errors import warn
from headrace._core.ops.batching.partitions import (
    EveryKth,
    PartitionedBatches,
    Undivided,
    plain_batching,
)
from headrace._core.ops.slicing import Skip, Take
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node, Share
from headrace._core.plan.shares import Turns
from headrace._core.planner.positions import by_position
from headrace._core.planner.rebuilding import rebuilt

MOST_PARTITIONS = 1 << 14
_UNEVEN = 1.25  # The largest share over the smallest.


def partitioned_batches(
    batches: Node,
    ranks: Turns,
    pad: bool,
    partitions: int,
    agree: Callable[[bool], bool] | None,
    name: str | None,
) -> Node:
    batch = plain_batching(batches)
    if batches.batches_by_tokens:
        raise ValueError(
            f"shard_batches cannot divide the batches of {batches.title}, which differ in size; "
            "use pack or padded_batch, or give each rank whole batches with shard"
        )
    if batch is None:
        raise ValueError(
            "with partitions, shard_batches must come straight after batch, padded_batch or "
            f"ragged_batch, but it follows {batches.title}; move that after it, or before the batch"
        )
    rows, size = batch.source, batch.sizes[0]
    if partitions % ranks.workers or size % partitions:
        raise ValueError(
            f"partitions={partitions} must be a multiple of num_shards={ranks.workers}, and "
            f"divide the batch size {size}; change one of them"
        )
    if rows.facts.partitions is not None:
        raise ValueError("shard_batches with partitions cannot follow another shard_batches")
    if not rows.facts.endless and not (pad and (agree or ranks.workers == 1)):
        raise ValueError(
            "the partitions of a finite input end at different steps; repeat the input (each one "
            "of a mixture, with any take after shard_batches), or pass remainder='pad' and, on "
            "several ranks, agree=hr.torch.any_rank"
        )
    copies = _Copier(partitions, repeats=rows.facts.endless).copies(rows)
    if rows.facts.endless and not all(copy.facts.endless for copy in copies):
        raise ValueError(
            f"a repeated source has fewer rows than partitions={partitions}, so some would end at "
            "once; use fewer partitions"
        )
    return PartitionedBatches(batch, tuple(copies), ranks, pad, agree, name=name)


class _Copier:
    def __init__(self, count: int, *, repeats: bool) -> None:
        self._count, self._repeats = count, repeats
        self._partitions = [Turns(count, number) for number in range(count)]
        self._done: dict[Node, Sequence[Node]] = {}

    def copies(self, node: Node) -> Sequence[Node]:
        if node not in self._done:
            self._done[node] = self._copies(node)
        return self._done[node]

    def _copies(self, node: Node) -> Sequence[Node]:
        if node.needs_whole_input or not node.inputs:
            return self._cut(node)
        if shares := node.shares(self._count):
            self._check_files(node, shares)
            return [_reader(node, share) for share in shares]
        inputs = zip(*map(self.copies, node.inputs), strict=True)
        copies = [
            rebuilt(node, own, **node.in_partition(partition))
            for partition, own in zip(self._partitions, inputs, strict=True)
        ]
        if self._count > 1:
            self._check_leftovers(node, copies)
            self._check_named_files(node)
        return copies

    def _cut(self, node: Node) -> Sequence[Node]:
        """Shares of the elements of a node that itself stays whole."""
        for source in node.walk():
            if not source.inputs and source.facts.position_cost == Cost.IMPOSSIBLE:
                raise ValueError(
                    f"{source.title} cannot be divided among partitions; read from files or "
                    "arrays, or leave partitions out"
                )
        if self._count == 1:
            return [Undivided(node)]
        if not node.inputs:
            node = by_position(node)
        whole, length = Undivided(node), node.length
        if node.facts.position_cost > Cost.READ_AHEAD:
            warn(
                f"{node.title} needs all of its input, so each of the {self._count} partitions "
                f"runs everything up to it; move {node.title} after shard_batches if you can"
            )
        elif length is not None and not node.facts.mixes:
            edges = self._edges(length)
            sizes = [stop - start for start, stop in itertools.pairwise(edges)]
            if self._repeats and max(sizes) > _UNEVEN * min(sizes):
                self._warn_uneven(node, f"{min(sizes)} to {max(sizes)} elements")
            return [Take(Skip(whole, at), size) for at, size in zip(edges, sizes, strict=False)]
        # In turns, which also keeps the stages of a mixture in their order.
        return [EveryKth(whole, partition) for partition in self._partitions]

    def _edges(self, length: int) -> list[int]:
        return [length * number // self._count for number in range(self._count + 1)]

    def _check_leftovers(self, node: Node, copies: Sequence[Node]) -> None:
        """A finite pass promises every row, but here each copy leaves out rows of its own."""
        if self._repeats or node.facts.endless or not node.leftovers:
            return
        cause, remedy = node.leftovers.value
        counts = [copy.cardinality for copy in copies]
        if min(counts) < 0 or sum(counts) != node.cardinality:
            warn(
                f"each of the {self._count} partitions of {node.title} {cause}, so the pass can "
                f"leave out more rows than one without partitions; {remedy}"
            )

    def _check_named_files(self, node: Node) -> None:
        """Names are dealt by their number, but what is read from them goes by their size."""
        if not (self._repeats and node.expands):
            return
        names = node.inputs[0]
        while len(names.inputs) == 1 and not (
            names.needs_whole_input or names.facts.runs_user_code
        ):
            names = names.inputs[0]
        sizes = names.file_sizes()
        if self._count <= len(sizes) == names.cardinality:
            shares = [sum(sizes[a:b]) for a, b in itertools.pairwise(self._edges(len(sizes)))]
            if max(shares) > _UNEVEN * min(shares):
                self._warn_uneven(node, f"{min(shares):,} to {max(shares):,} bytes")

    def _check_files(self, reader: Node, shares: Sequence[Share]) -> None:
        sizes = [share.size for share in shares]
        if max(sizes) > _UNEVEN * min(sizes):
            self._warn_uneven(reader, f"{min(sizes):,.0f} to {max(sizes):,.0f} bytes")
        elif any(share.turns for share in shares):
            warn(
                f"{reader.title} has too few files or parts of files for {self._count} "
                "partitions, so several read each and keep some of its rows; to read each byte "
                "once, use more files, smaller row groups, or uncompressed lines or records"
            )

    def _warn_uneven(self, source: Node, sizes: str) -> None:
        effect = (
            "repeat oversamples the small ones"
            if self._repeats
            else "some steps are mostly padding"
        )
        warn(
            f"the {self._count} partitions of {source.title} are uneven, from {sizes}, so "
            f"{effect}; use fewer partitions, or more files of like size"
        )


def _reader(written: Node, share: Share) -> Node:
    """The pieces of files are shuffled as the user's list of files was."""

    def reordered(names: Node) -> Node:
        if names.unshuffled() is names:
            return share.reader.inputs[0]
        return rebuilt(names, [reordered(names.inputs[0])])

    reader = rebuilt(share.reader, [reordered(written.inputs[0])])
    return EveryKth(Undivided(reader), share.turns) if share.turns else reader
