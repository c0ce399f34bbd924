"""The plan for an iterator whose state was saved with other sizes or fewer files."""

import itertools
from collections.abc import Sequence
from typing import Any

from headrace._core.data.errors import CheckpointError
from headrace._core.formats.nodes import FileNames, FilesInAnyOrder, IndexedFiles, ReadFiles
from headrace._core.formats.protocol import Indexes
from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.batching.unbatch import Unbatch
from headrace._core.ops.caching.cache import Cache
from headrace._core.ops.combining.chain import Repeat
from headrace._core.ops.combining.grown import Grown
from headrace._core.ops.ranks.shard_batches import ShardBatches
from headrace._core.ops.shuffling.shuffle import Shuffle
from headrace._core.ops.slicing import Shard
from headrace._core.plan.facts import UNKNOWN_CARDINALITY
from headrace._core.plan.node import Combiner, Node
from headrace._core.run.take_overs import BETWEEN_EPOCHS, TakeOvers

# Any other operator is taken to hold rows, which is always safe.
_HOLDING_NOTHING = {"take", "skip", "repeat", "shard", "shard_batches"}
_HOLDING_NOTHING |= {"filter", "ignore_errors", "rejection_resample"}


def amended(plan: Node, take_overs: TakeOvers) -> Node:
    """`plan`, with no length or position foreseen by sizes that have not always held."""
    for operator, history in take_overs.by_operator.items():
        changed, *later = _path_up(plan, operator)
        sizes = [each.earlier for each in history]
        _check_ranks_agree(changed, later)
        if isinstance(changed, Batch):
            plan = _replacing(changed, changed.over(was_resized=True), later)
        elif isinstance(changed, FileNames | FilesInAnyOrder):
            plan = _with_added_files(changed, (*sizes, changed.size), later)
        elif changed.operator == "pack":
            _check_packed(changed, sizes[-1] > vars(changed)["row_length"], later)
    return plan


def _path_up(plan: Node, operator: Any) -> list[Node]:
    """The operator, and all that it feeds."""
    if plan.identity is operator:
        return [plan]
    below = next(filter(None, (_path_up(source, operator) for source in plan.inputs)), None)
    return [*below, plan] if below else []


def _refusal(changed: Node, later: Node, reason: str, remedy: str = "") -> CheckpointError:
    return CheckpointError(
        f"{changed.title} cannot change in mid-pass, because the {later.title} after it {reason}; "
        f"{remedy}{BETWEEN_EPOCHS}"
    )


def _check_ranks_agree(changed: Node, later: Sequence[Node]) -> None:
    """Before a `shard`, each rank stands at another place, and would begin the change there.

    Files are added at the end of a pass, so for them only the number of the pass can differ.
    """
    may_differ = not isinstance(changed, FileNames | FilesInAnyOrder)
    for node in later:
        may_differ |= node.operator == "repeat"
        if may_differ and node.operator == "shard" and node.arguments() != "1, 0":
            remedy = "put it after shard, or " * (changed.operator == "ignore_errors")
            raise _refusal(changed, node, "leaves each rank at another place", remedy)


def _replacing(old: Node, new: Node, later: Sequence[Node]) -> Node:
    changed = old
    for node in later:
        goes_by_length = node.operator in ("split", "mix") and not node.facts.endless
        needs_positions = type(node).stream is Node.stream or isinstance(node, IndexedFiles)
        if node.operator == "cache":
            raise _refusal(changed, node, "keeps its elements")
        if needs_positions or (goes_by_length and old.length is not None):
            raise _refusal(changed, node, "depends on its length")
        inputs = [new if source is old else source for source in node.inputs]
        old, new = node, node.over(inputs)
        if isinstance(new, ShardBatches) and not new.facts.endless:
            new = new.over(steps=UNKNOWN_CARDINALITY)
    return new


def _holds_rows(node: Node) -> bool:
    """If not, its bookmarks lie between its input's elements, and a restore reads none again."""
    is_known = isinstance(node, Batch | Grown) or node.operator in _HOLDING_NOTHING
    return not (node.is_row_wise or is_known)


def _check_packed(pack: Node, is_shorter: bool, later: Sequence[Node]) -> None:
    """Rows that a shuffle holds are made again, and padded to the new length."""
    held = [node for node in later if _holds_rows(node) and not isinstance(node, Combiner)]
    for node in held:
        if node.operator != "shuffle":
            raise _refusal(pack, node, "holds rows of the old length")
        if is_shorter:
            raise _refusal(pack, node, "holds longer rows", "keep the length or raise it, or ")
    for node in later[: later.index(held[-1])] if held else ():
        if node.operator in ("filter", "rejection_resample"):
            raise _refusal(pack, node, "would judge the padded rows of a shuffle anew")


def _is_divisible(node: Node) -> bool:
    """Run over one part of its input and then over the rest, it loses and repeats no row."""
    if isinstance(node, Combiner | Repeat | Cache):
        return False
    return not node.needs_whole_input or isinstance(node, Shard | ReadFiles)


def _goes_by_end(node: Node) -> bool:
    """Its order, or its last elements, may depend on where its input ends."""
    return _holds_rows(node) and not isinstance(node, Unbatch)


def _with_added_files(files: Node, counts: tuple[int, ...], later: Sequence[Node]) -> Node:
    # How many of the later operators end over the old files first.
    divisible = enumerate(itertools.takewhile(_is_divisible, later), 1)
    height = max((number for number, node in divisible if _goes_by_end(node)), default=0)
    inside, outside = later[:height], later[height:]
    for node in outside:
        if isinstance(node, ReadFiles) and not node.source.facts.endless:
            raise _refusal(files, node, "is not given the list itself")
    top = inside[-1] if inside else files
    spans = {*itertools.pairwise(counts), *((0, count) for count in counts)}
    over_files = {span: _over_files(files, inside, *span) for span in sorted(spans)}
    return _replacing(top, Grown(top, files, counts, over_files), outside)


def _over_files(files: Any, inside: Sequence[Node], start: int, stop: int) -> Node:
    part: Node = files.part(start, stop)
    count = files.size
    for node in inside:
        if isinstance(node, IndexedFiles):
            part = node.over([part], files=Indexes(node.files[start:stop]))
        elif isinstance(node, Shuffle) and node.source is files and node.buffer_size == count:
            # Partitions shuffle parts of files with this buffer, so it must be as it was.
            part = node.over([part], buffer_size=stop - start)
        else:
            part = node.over([part])
    return part


def check_not_used_up(plan: Node, survey: TakeOvers) -> None:
    """After a survey of an amended plan: an operator that holds the last rows of the old files
    cannot go on with new ones. This reads a row from the survey's cursors.
    """
    for grown in (node for node in plan.walk() if isinstance(node, Grown)):
        later = _path_up(plan, grown.identity)[1:]
        before_repeat = itertools.takewhile(lambda node: not node.facts.endless, later)
        waiting = next(filter(_sees_end, before_repeat), None)
        for (operator, _), cursor in (survey.surveyed or {}).items():
            if waiting and operator is grown.files.identity and cursor.next(1) is None:
                raise _refusal(grown.files, waiting, "has seen the end of the old files")


def _sees_end(node: Node) -> bool:
    return _holds_rows(node) or bool(isinstance(node, ShardBatches) and node.partitions)
