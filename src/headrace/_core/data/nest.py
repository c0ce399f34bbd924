"""Nesting. Tuples, named tuples and dicts nest; everything else, lists too, is a leaf."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from optree import PyTreeSpec

Structure: TypeAlias = "PyTreeSpec"


def _is_leaf(value: object) -> bool:
    return not isinstance(value, (tuple, dict))


def flatten(value: Any) -> tuple[list[Any], Structure]:
    """The leaves, with dicts in sorted key order, and what rebuilds `value` from them."""
    if _is_leaf(value):
        return [value], leaf()
    import optree

    return optree.tree_flatten(value, _is_leaf, none_is_leaf=True)


@functools.cache
def leaf() -> Structure:
    import optree

    return optree.treespec_leaf(none_is_leaf=True)


def same(first: Structure, second: Structure) -> bool:
    """Unlike `==`, this minds the order in which dicts were filled, which users can see."""
    if first is second or first != second:
        return first is second
    return first.is_leaf() or _key_orders(first) == _key_orders(second)


def _key_orders(structure: Structure) -> list[list[Any]]:
    orders: list[list[Any]] = []
    waiting = [structure.unflatten([None] * structure.num_leaves)]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            orders.append(list(value))
        waiting += filter(None, value.values() if isinstance(value, dict) else value or ())
    return orders


def map_leaves(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    leaves, structure = flatten(value)
    return structure.unflatten(map(function, leaves, *map(structure.flatten_up_to, others)))


def compose(outer: Structure, inner: Sequence[Structure]) -> Structure:
    """The structure that has `inner[i]` in place of leaf i of `outer`."""
    if outer.is_leaf():
        return inner[0]
    if all(map(type(outer).is_leaf, inner)):
        return outer
    return flatten(outer.unflatten([part.unflatten([0] * part.num_leaves) for part in inner]))[1]


def leaf_names(structure: Structure, root: str = "element") -> list[str]:
    """How a user would write each leaf, such as `element[0]['age']`."""
    if structure.is_leaf():
        return [root]
    return [root + "".join(f"[{key!r}]" for key in path) for path in structure.paths()]


def leaf_name(structure: Structure, index: int, root: str = "element") -> str:
    """For an error: this takes as long as naming all leaves."""
    return leaf_names(structure, root)[index]


def outline(structure: Structure) -> str:
    """The nesting alone, such as `(*, {'age': *})`, for messages."""
    text = repr(structure.unflatten([...] * structure.num_leaves)).replace("Ellipsis", "*")
    return text if len(text) <= 200 else text[:197] + "..."
