"""The input of a layer as a vector of values, and the way back to its shape."""

import math
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, Indices
from headrace._core.data.ragged import Ragged
from headrace._core.data.sparse import Sparse
from headrace.feature_column import inputs
from headrace.feature_column.vocabulary import Documents


class Values(NamedTuple):
    flat: Array
    form: Array | Ragged | Sparse  # Only its shape matters.

    @property
    def rank(self) -> int:
        return len(self.form.shape)

    def holding(self, flat: Array) -> "Values":
        return Values(flat, self.form)

    def shaped(self) -> Any:
        """The values in their form. Axes that they have gained come last."""
        return _shaped(self.flat, self.form)

    def edges(self) -> Indices:
        """Where each row starts, and the last ends. A scalar or a vector is one row."""
        form = self.form
        if self.rank < 2:
            return np.array([0, len(self.flat)])
        if isinstance(form, np.ndarray):
            return np.arange(len(form) + 1) * math.prod(form.shape[1:])
        return np.append(0, np.cumsum(inputs.flattened("inputs", form).lengths))


def _shaped(flat: Array, form: Array | Ragged | Sparse) -> Any:
    if isinstance(form, Ragged):
        return Ragged._of(_shaped(flat, form.values), form.offsets.copy())
    if isinstance(form, Sparse):
        return Sparse._of(form.indices, flat, form.dense_shape.copy())
    return flat.reshape((*form.shape, *flat.shape[1:]))[()]


def values_of(argument: str, value: Any) -> Values:
    if isinstance(value, Sparse):
        order = np.lexsort(value.indices.T[::-1])
        ordered = Sparse._of(value.indices[order], value.values[order], value.dense_shape)
        return Values(ordered.values, ordered)
    if isinstance(value, Ragged):
        return Values(values_of(argument, value.values).flat, value)
    array = inputs.as_array(value, argument, argument)
    return Values(array.reshape(-1), array)


def documents(tokens: Values, is_whole: bool) -> Documents:
    """A document a row. A vector is one, unless it is the whole of the data: a column."""
    is_column = is_whole and tokens.rank == 1
    return Documents(tokens.flat, np.arange(len(tokens.flat) + 1) if is_column else tokens.edges())


def texts(argument: str, value: Any, encoding: str = "utf-8") -> Values:
    found = values_of(argument, value)
    if len(found.flat) and not inputs.is_text(found.flat):
        raise TypeError(f"{argument} must hold text, got {checks.brief(value)}")
    flat = inputs.checked_categories(argument, found.flat).astype(object, copy=False)
    return found.holding(flat if encoding == "utf-8" else decoded(argument, flat, encoding))


def decoded(argument: str, flat: Array, encoding: str) -> Array:
    try:
        items = (item.decode(encoding) if isinstance(item, bytes) else item for item in flat)
        return np.fromiter(items, object, len(flat))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{argument} holds {checks.brief(error.object)}, which is not valid {encoding}; give "
            "the layer the right encoding="
        ) from None


def integers(argument: str, value: Any) -> Values:
    """Booleans and whole floats count too."""
    found = numbers(argument, value)
    with np.errstate(invalid="ignore"):
        flat = found.flat.astype(np.int64, copy=False)
    if found.flat.dtype.kind in "uf" and (changed := flat != found.flat).any():
        raise ValueError(
            f"{argument} must hold integers that fit int64, got {found.flat[changed][0]}"
        )
    return found.holding(flat)


def numbers(argument: str, value: Any) -> Values:
    found = values_of(argument, value)
    if found.flat.dtype.kind not in "biuf":
        raise TypeError(f"{argument} must hold numbers, got {checks.brief(value)}")
    return found
