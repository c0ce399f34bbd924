"""Checks of pooling's arguments. Whatever is wrong with one, the error is a ValueError."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from headrace._core.data import checks
from headrace._core.data.checks import brief

T = TypeVar("T")

MOST_PADDING = 2**31 - 1


def choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {brief(value)}")
    return str(value)


def window_sizes(name: str, value: Any, rank: int, lengths: Sequence[int]) -> tuple[int, ...]:
    """One positive integer for every axis, or a list of them with one of these lengths."""
    try:
        items = checks.sequence(name, value) if is_list(value) else [value] * rank
        sizes = tuple(checks.integer(name, item, minimum=1) for item in items)
    except (TypeError, ValueError):
        sizes = ()
    if len(sizes) not in lengths:
        raise ValueError(
            f"{name} must be a positive integer, or a list of "
            f"{' or '.join(map(str, sorted(set(lengths))))} of them; got {brief(value)}"
        )
    return sizes


def spatial_sizes(name: str, value: Any, rank: int, channels_first: bool) -> tuple[int, ...]:
    """tf.nn's form of sizes, which may also cover the batch and the channels."""
    sizes = window_sizes(name, value, rank, (1, rank, rank + 2))
    if len(sizes) <= rank:
        return sizes * (rank // len(sizes))
    spatial, others = split_axes(sizes, channels_first)
    if others != (1, 1):
        raise ValueError(f"{name} must be 1 for the batch and for the channels, got {brief(value)}")
    return spatial


def explicit_padding(
    value: Any, window: Sequence[int], channels_first: bool
) -> tuple[tuple[int, int], ...]:
    try:
        pairs = [
            (
                checks.integer("", before, 0, MOST_PADDING),
                checks.integer("", after, 0, MOST_PADDING),
            )
            for before, after in (checks.sequence("", pair) for pair in checks.sequence("", value))
        ]
    except (TypeError, ValueError):
        pairs = []
    if len(pairs) != len(window) + 2:
        raise ValueError(
            f"padding must be 'VALID', 'SAME' or {len(window) + 2} pairs of integers from 0 to "
            f"{MOST_PADDING:,}; got {brief(value)}"
        )
    spatial, others = split_axes(pairs, channels_first)
    if others != ((0, 0), (0, 0)):
        raise ValueError(f"padding must be 0 for the batch and the channels, got {brief(value)}")
    if any(max(pair) >= size for pair, size in zip(spatial, window, strict=True)):
        raise ValueError(
            f"padding must be smaller than the window {brief(tuple(window))}, so that no window "
            f"is empty; got {brief(value)}"
        )
    return spatial


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def split_axes(items: Sequence[T], channels_first: bool) -> tuple[tuple[T, ...], tuple[T, T]]:
    """The items of the spatial axes, and those of the batch and the channels."""
    if channels_first:
        return tuple(items[2:]), (items[0], items[1])
    return tuple(items[1:-1]), (items[0], items[-1])
