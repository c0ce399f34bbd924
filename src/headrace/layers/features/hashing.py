"""Hashing."""

from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace.feature_column import hashing
from headrace.feature_column.inputs import checked_categories, is_text
from headrace.feature_column.vocabulary import Vocabulary
from headrace.layers.features.base import Layer, salt_of
from headrace.layers.features.encoding import MOST_COLUMNS, dtype_of, encoded, output_of
from headrace.layers.features.values import integers, values_of


class Hashing(Layer):
    """Puts text or integers into the bins that Keras puts them in, without a vocabulary.

    Args:
        num_bins: Ids are below this.
        mask_value: This value gets the id 0, which no other then does.
        salt: One integer or two. The hash is then SipHash, in place of FarmHash.
        output_mode: "int", or one of `CategoryEncoding`'s.
        sparse: Whether an encoded output is a `Sparse`.
        dtype: Of the output; by default int64 for "int", and otherwise float32.
    """

    def __init__(
        self,
        num_bins: int,
        mask_value: str | int | None = None,
        salt: int | tuple[int, int] | None = None,
        output_mode: str = "int",
        sparse: bool = False,
        *,
        dtype: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.output_mode, self.sparse = output_of(output_mode, sparse)
        gives_ids = self.output_mode == "int"
        self.dtype = dtype_of(dtype, "int64", "i") if gives_ids else dtype_of(dtype, "float32")
        most = int(np.iinfo(self.dtype).max) if gives_ids else MOST_COLUMNS
        self.num_bins = checks.integer("num_bins", num_bins, 1, most)
        if not isinstance(mask_value, str | None):
            mask_value = checks.int64("mask_value", mask_value)
        self.mask_value, self.salt = mask_value, salt_of(salt)
        self._mask = None if mask_value is None or num_bins == 1 else Vocabulary([mask_value])

    def __call__(self, inputs: Any) -> Any:
        """The bin of each value of a scalar, an array, a `Ragged` or a `Sparse`."""
        values = values_of("inputs", inputs)
        if values.flat.dtype == bool:
            raise TypeError("inputs must hold text or integers, got booleans; cast them")
        if not is_text(values.flat):
            values = integers("inputs", inputs)
        flat = checked_categories("inputs", values.flat)
        if self._mask is None:
            ids = hashing.buckets(flat, self.num_bins, self.salt)
        else:
            ids = hashing.buckets(flat, self.num_bins - 1, self.salt) + 1
            ids[self._mask.find(flat) == 0] = 0
        mode = self.output_mode
        return encoded(values.holding(ids), mode, self.num_bins, self.dtype, self.sparse)
