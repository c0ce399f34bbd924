"""Nesting. Tuples, named tuples and dicts nest; everything else, lists too, is a leaf."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from optree import PyTreeSpec

Structure: TypeAlias = "PyTreeSpec"


def _is_leaf(value: object) -> bool:
    return not isinstance(value, tuple | dict)


def flatten(value: Any) -> tuple[list[Any], Structure]:
    """The leaves, with dicts in sorted key order, and what rebuilds `value` from them."""
    import optree

    return optree.tree_flatten(value, _is_leaf, none_is_leaf=True)


@functools.cache
def leaf() -> Structure:
    return flatten(0)[1]


def map_leaves(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    leaves, structure = flatten(value)
    return structure.unflatten(map(function, leaves, *map(structure.flatten_up_to, others)))


def compose(outer: Structure, inner: Sequence[Structure]) -> Structure:
    """The structure that has `inner[i]` in place of leaf i of `outer`."""
    return flatten(outer.unflatten([part.unflatten([0] * part.num_leaves) for part in inner]))[1]


def leaf_name(structure: Structure, index: int, root: str = "element") -> str:
    """How a user would write a leaf, such as `element[0]['age']`."""
    return root + "".join(f"[{key!r}]" for key in structure.paths()[index])


def outline(structure: Structure) -> str:
    """The nesting alone, such as `(*, {'age': *})`, for messages."""
    text = repr(structure.unflatten([...] * structure.num_leaves)).replace("Ellipsis", "*")
    return text if len(text) <= 200 else text[:197] + "..."
