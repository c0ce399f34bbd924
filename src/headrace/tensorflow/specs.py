"""`tf.TensorSpec` and its kin, and their translation to and from headrace's."""

from __future__ import annotations

from typing import Any

from headrace._core.data import nest
from headrace._core.data import spec as plain
from headrace._core.data.ragged import RaggedSpec
from headrace._core.data.sparse import SparseSpec
from headrace._core.ops.windowing import window
from headrace._core.plan.node import Node
from headrace.dataset import Dataset
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import as_dtype, float32, int64
from headrace.tensorflow.ragged_tensor import RaggedTensor
from headrace.tensorflow.shapes import TensorShape
from headrace.tensorflow.sparse_tensor import SparseTensor
from headrace.tensorflow.tensor import Tensor, Value


class TypeSpec:
    def _traits(self) -> dict[str, Any]:
        return vars(self)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._traits() == other._traits()

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = (f"{k}={v if k == 'shape' else repr(v)}" for k, v in vars(self).items())
        return f"{type(self).__name__}({', '.join(shown)})"


class _Shaped(TypeSpec):
    def __init__(self, shape: Any = None, dtype: Any = float32) -> None:
        self.shape, self.dtype = TensorShape(shape), as_dtype(dtype)

    @classmethod
    def from_value(cls, value: Any) -> Any:
        return type_spec_from_value(value)

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        other: Any = spec_or_value
        other = other if isinstance(other, TypeSpec) else type_spec_from_value(other)
        if not isinstance(other, type(self)):
            return False
        return other.dtype is self.dtype and self.shape.is_compatible_with(other.shape)


class TensorSpec(_Shaped):
    value_type = Tensor

    def __init__(self, shape: Any, dtype: Any = float32, name: str | None = None) -> None:
        super().__init__(shape, dtype)
        self.name = name

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        return cls(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> TensorSpec:
        return cls(spec.shape, spec.dtype, name or spec.name)


class SparseTensorSpec(_Shaped):
    value_type = SparseTensor


class RaggedTensorSpec(_Shaped):
    value_type = RaggedTensor

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = int64,
    ) -> None:
        super().__init__(shape, dtype)
        self.ragged_rank = len(self.shape) - 1 if ragged_rank is None else ragged_rank
        self.row_splits_dtype = as_dtype(row_splits_dtype)


class DatasetSpec(TypeSpec):
    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        self.element_spec = element_spec


def type_spec_from_value(value: Any) -> Any:
    if isinstance(value, Dataset):
        return DatasetSpec(of_elements(value._plan))
    if isinstance(value, RaggedTensor):
        return RaggedTensorSpec(value.shape, value.dtype, value.ragged_rank, value.row_splits.dtype)
    value = value if isinstance(value, Value) else Tensor(array(value))
    kind = SparseTensorSpec if isinstance(value, SparseTensor) else TensorSpec
    return kind(value.shape, value.dtype)


def of_elements(plan: Node) -> Any:
    """Of a dataset or None that a function has put in an element, headrace only knows `object`."""
    specs, structure = nest.flatten(plan.spec_for_user())
    found = list(map(from_plain, specs))
    if others := [n for n, spec in enumerate(specs) if spec == plain.TensorSpec((), object)]:
        first = structure.flatten_up_to(Dataset(plan).at(0))
        for n in others:
            found[n] = None if first[n] is None else type_spec_from_value(first[n])
    return structure.unflatten(found)


def from_plain(specs: Any) -> Any:
    def convert(spec: Any) -> Any:
        if isinstance(spec, window.DatasetSpec):
            return DatasetSpec(from_plain(spec.element_spec))
        if isinstance(spec, RaggedSpec):
            return RaggedTensorSpec(spec.shape, spec.dtype, spec.ragged_rank)
        kind = SparseTensorSpec if isinstance(spec, SparseSpec) else TensorSpec
        return kind(spec.shape, spec.dtype)

    return nest.map_leaves(convert, specs)


def to_plain(specs: Any) -> Any:
    """Whatever is no spec of TensorFlow's stays, for headrace to accept or refuse."""

    def convert(spec: Any) -> Any:
        if not isinstance(spec, _Shaped):
            return spec
        shape = spec.shape.dims
        if isinstance(spec, RaggedTensorSpec):
            return RaggedSpec(shape, spec.dtype, spec.ragged_rank)
        kind = SparseSpec if isinstance(spec, SparseTensorSpec) else plain.TensorSpec
        return kind(shape, spec.dtype)

    return nest.map_leaves(convert, tuple(specs) if type(specs) is list else specs)
