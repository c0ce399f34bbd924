"""Checking and casting a generator's values against its declared signature."""

from typing import Any

import numpy as np

from headrace._core.data import nest
from headrace._core.data.checks import brief
from headrace._core.data.elements import Composite, duplicate
from headrace._core.data.errors import DataError
from headrace._core.data.narrowing import Narrowing
from headrace._core.data.spec import TensorSpec, as_dtype, as_shape, cast, dtype_name, spec_of_leaf


def declared_spec(signature: Any, types: Any, shapes: Any) -> Any:
    """The spec that from_generator's arguments declare, or None."""
    if signature is not None:
        if types is not None or shapes is not None:
            raise TypeError("give output_signature, or output_types with output_shapes; not both")
        signature = tuple(signature) if isinstance(signature, list) else signature
        if not all(isinstance(leaf, TensorSpec) for leaf in nest.flatten(signature)[0]):
            raise TypeError(f"output_signature must hold hr.TensorSpecs, got {brief(signature)}")
        return signature
    if types is None:
        if shapes is not None:
            raise TypeError("output_shapes needs output_types")
        return None
    dtypes, structure = nest.flatten(tuple(types) if isinstance(types, list) else types)
    try:
        sizes = [None] * len(dtypes) if shapes is None else structure.flatten_up_to(shapes)
    except ValueError:
        raise ValueError(
            f"output_shapes must nest like output_types, {nest.outline(structure)}; got "
            f"{brief(shapes)}"
        ) from None
    return structure.unflatten(
        TensorSpec(
            None if shape is None else as_shape("output_shapes", shape),
            as_dtype("output_types", dtype),
        )
        for dtype, shape in zip(dtypes, sizes, strict=True)
    )


def _exact_number(value: Any, dtype: Any) -> Any:
    """The quick way for a scalar that plainly fits; otherwise None."""
    if isinstance(dtype, type):
        return None
    if type(value) is dtype.type and dtype.kind in "biuf":
        return value
    kinds = "if" if type(value) is int else "f" if type(value) is float else ""
    limit = 2**24 if dtype.kind == "f" and dtype.itemsize == 4 else 2**31
    fits = dtype.kind in kinds and dtype.itemsize >= 4 and -limit <= value < limit
    return dtype.type(value) if fits else None


def _composite_fits(found: TensorSpec, spec: TensorSpec) -> bool:
    if type(found) is not type(spec) or dtype_name(found.dtype) != dtype_name(spec.dtype):
        return False
    if spec.shape is None or found.shape is None:
        return True
    sizes = zip(spec.shape, found.shape, strict=False)  # A ragged axis has no one size to check.
    return len(spec.shape) == len(found.shape) and all(None in s or s[0] == s[1] for s in sizes)


class Caster:
    def __init__(self, spec: Any) -> None:
        self._specs, self._structure = nest.flatten(spec)
        remedy = "declare a wider dtype, such as float64, in output_signature (or output_types)"
        names = nest.leaf_names(self._structure, "the generator's element")
        self._narrowings = [Narrowing(name, remedy) for name in names]

    def __call__(self, value: Any) -> Any:
        structure = self._structure
        if isinstance(value, list) and structure.type is tuple:
            value = tuple(value)
        try:
            leaves = structure.flatten_up_to(value)
        except ValueError:
            raise DataError(
                f"the generator yielded the structure {nest.outline(nest.flatten(value)[1])}, but "
                f"its output_signature (or output_types) has {nest.outline(structure)}"
            ) from None
        return structure.unflatten([self._leaf(index, leaf) for index, leaf in enumerate(leaves)])

    def _leaf(self, index: int, leaf: Any) -> Any:
        spec = self._specs[index]
        if type(leaf) is spec.dtype and not spec.shape:
            return leaf
        if type(leaf) is np.ndarray and leaf.dtype is spec.dtype and leaf.ndim:
            if spec._allows(leaf.shape):
                return leaf.copy()
        elif not spec.shape and (exact := _exact_number(leaf, spec.dtype)) is not None:
            return exact
        try:
            if isinstance(leaf, Composite):
                if not _composite_fits(found := spec_of_leaf(leaf), spec):
                    raise ValueError(f"it is {found}")
                return duplicate(leaf)
            array = cast(leaf, spec.dtype, self._narrowings[index])
            if not spec._allows(array.shape):
                raise ValueError(f"its shape is {array.shape}")
        except (TypeError, ValueError, OverflowError) as error:
            raise DataError(
                f"the generator yielded {brief(leaf)} for {nest.leaf_name(self._structure, index)}"
                f", which does not fit {spec}: {error}; change the generator, or its "
                "output_signature (or output_types and output_shapes)"
            ) from None
        return array if array.ndim else array[()]
