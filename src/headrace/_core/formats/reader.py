"""What the nodes that read a format have in common."""

from collections.abc import Callable
from typing import Any

from headrace._core.formats.protocol import Format
from headrace._core.ops.combining.nested import Expansion
from headrace._core.ops.shuffling.shuffle import Shuffle
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.run.opening import Transparent
from headrace._core.storage.urls import StorageOptions


@frozen
class WithStorageOptions(Transparent):
    """A dataset of paths, with the options by which a reader reaches them."""

    storage_options: StorageOptions

    operator = "storage_options"
    position_cost = Cost.FREE


def unshuffled(names: Node) -> Node:
    """A reader's input without the shuffles that it ends with."""
    if isinstance(names, WithStorageOptions):
        return names.over([unshuffled(names.source)])
    return unshuffled(names.source) if isinstance(names, Shuffle) else names


def _shuffled_like(names: Node, numbers: Node) -> Node:
    if isinstance(names, WithStorageOptions | Shuffle):
        return names.over([_shuffled_like(names.source, numbers)])
    return numbers


@frozen
class Reader(Expansion):
    """Each element of its input names a file, or a unit of one."""

    format: Format

    @property
    def operator(self) -> str:
        return self.format.operator

    def declare(self, facts: Facts) -> Facts:
        return super().declare(facts).fallible()._replace(spec_is_known=self.format.spec_is_known)

    def spec(self) -> Any:
        return self.format.spec()

    def indexed_form(self, *, any_order: bool, quickly: bool) -> Node:
        """If its `position_cost` is `Cost.INDEX`: a node with an `index`. See `by_position`."""
        raise NotImplementedError

    def hands(self, total: int, *, scattered: bool) -> Callable[[int], Node] | None:
        """If it reads a fixed list of files: what gives the share of each of `total` partitions."""
        return None

    def in_its_order(self, numbers: Node) -> Node:
        """The numbers of a hand's units, shuffled as the user's list of files was."""
        return _shuffled_like(self.source, numbers)
