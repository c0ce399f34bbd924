"""A shard's rows, as elements or as whole blocks. Wide tables are slow to take apart row by row."""

import itertools
from typing import Any, TypeAlias

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.block import Block
from headrace._core.data.elements import Array

# One leaf's value in every row. An array holds one number for each.
Values: TypeAlias = tuple[Any, ...] | Array


def elements_of(pieces: list[Any]) -> list[Any]:
    return [x for each in pieces for x in (each.elements() if type(each) is Block else [each])]


def first_element(pieces: list[Any]) -> Any:
    return pieces[0].slice(0, 1).elements()[0] if type(pieces[0]) is Block else pieces[0]


def leaves_of(pieces: list[Any], structure: nest.Structure) -> list[Values] | None:
    """None unless all pieces are blocks whose columns are the leaves of `structure`."""
    if not all(type(piece) is Block and piece.structure == structure for piece in pieces):
        return None
    leaves = list(map(_joined, zip(*(piece.columns for piece in pieces), strict=True)))
    kinds = {type(value) for values in leaves if type(values) is tuple for value in values}
    return None if any(issubclass(kind, dict | tuple) for kind in kinds) else leaves


def _joined(parts: tuple[Any, ...]) -> Values:
    dtype = getattr(parts[0], "dtype", None)
    is_alike = all(type(p) is np.ndarray and p.ndim == 1 and p.dtype == dtype for p in parts)
    if is_alike and parts[0].dtype.kind in "biuf" and parts[0].dtype.isnative:
        return np.concatenate(parts)
    return tuple(itertools.chain.from_iterable(map(_native.items_of, parts)))
