"""`tf.TensorShape`."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

Sizes = tuple[int | None, ...]


class TensorShape:
    """Sizes, with None for one that is not known; or no sizes at all, if the rank is not known."""

    __slots__ = ("_sizes",)
    _sizes: Sizes | None

    def __init__(self, dims: Any) -> None:
        if dims is None or type(dims) is TensorShape:
            self._sizes = None if dims is None else dims._sizes
            return
        is_one = not hasattr(dims, "__iter__") or getattr(dims, "ndim", 1) == 0
        given = [dims] if is_one else dims
        self._sizes = tuple([None if size is None else operator.index(size) for size in given])
        if any(size is not None and size < 0 for size in self._sizes):
            raise ValueError(f"sizes must be None or at least 0, got {list(self._sizes)}")

    @property
    def rank(self) -> int | None:
        return None if self._sizes is None else len(self._sizes)

    ndims = rank

    @property
    def dims(self) -> list[Any] | None:
        return None if self._sizes is None else list(self._sizes)

    def _known(self) -> Sizes:
        if self._sizes is None:
            raise ValueError("the rank of this shape is not known")
        return self._sizes

    def as_list(self) -> list[Any]:
        return list(self._known())

    def is_fully_defined(self) -> bool:
        return self._sizes is not None and None not in self._sizes

    def num_elements(self) -> int | None:
        return math.prod(self.as_list()) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        ours, theirs = self._sizes, TensorShape(other)._sizes
        if ours is None or theirs is None or ours == theirs:
            return True
        pairs = zip(ours, theirs, strict=False)
        return len(ours) == len(theirs) and all(a is None or b is None or a == b for a, b in pairs)

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"the shapes {self} and {TensorShape(other)} are incompatible")

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"the shape {self} is not fully defined")

    def assert_has_rank(self, rank: int) -> None:
        self.with_rank(rank)

    def with_rank(self, rank: int) -> TensorShape:
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self._sizes is not None and len(self._sizes) < rank:
            raise ValueError(f"the shape {self} must have a rank of at least {rank}")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        if self._sizes is not None and len(self._sizes) > rank:
            raise ValueError(f"the shape {self} must have a rank of at most {rank}")
        return self

    def merge_with(self, other: Any) -> TensorShape:
        self.assert_is_compatible_with(other := TensorShape(other))
        if self._sizes is None or other._sizes is None:
            return other if self._sizes is None else self
        return known(tuple(b if a is None else a for a, b in zip(self, other, strict=True)))

    def concatenate(self, other: Any) -> TensorShape:
        ours, theirs = self._sizes, TensorShape(other)._sizes
        return TensorShape(None) if ours is None or theirs is None else known(ours + theirs)

    __add__ = concatenate

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return self if self._sizes is None else known(self._sizes[key])
        return None if self._sizes is None else self._sizes[key]

    def __len__(self) -> int:
        return len(self._known())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._known())

    def __bool__(self) -> bool:
        return self._sizes is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self._sizes == TensorShape(other)._sizes
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self._sizes,)

    def __repr__(self) -> str:
        return f"TensorShape({self.dims})"

    def __str__(self) -> str:
        return "<unknown>" if self._sizes is None else str(self._sizes)


def known(sizes: Sizes) -> TensorShape:
    """Without checks."""
    shape = TensorShape.__new__(TensorShape)
    shape._sizes = sizes
    return shape
