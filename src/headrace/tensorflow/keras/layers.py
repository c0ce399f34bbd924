"""`tf.keras.layers`: `hr.layers` and `hr.nn`'s pooling layers, for tensors."""

import functools
import inspect
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np

from headrace import dataset, feature_column, layers, nn
from headrace._core.data import checks, nest
from headrace.tensorflow import draws
from headrace.tensorflow.conversion import array
from headrace.tensorflow.data.dataset import argument
from headrace.tensorflow.dtypes import as_dtype
from headrace.tensorflow.scope import Namespace, out_of_scope
from headrace.tensorflow.shaping import concat, reshape
from headrace.tensorflow.tensor import Function, Tensor, Value
from headrace.tensorflow.wrapping import op, unwrap, wrap


def _plain(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return {key: _plain(part) for key, part in inputs.items()}
    return unwrap(inputs if isinstance(inputs, Value) else Tensor(array(inputs)))


@functools.lru_cache(256)
def _takes_training(function: Function) -> bool:
    return "training" in inspect.signature(function).parameters


class Layer:
    """The base of a program's own layers, which write `call`. It has no weights."""

    built = False

    def __init__(
        self,
        *,
        name: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        input_shape: Any = None,
    ) -> None:
        self.name, self.trainable = name, trainable
        self.compute_dtype = self.dtype = as_dtype(dtype or "float32").name

    def build(self, input_shape: Any) -> None:
        """Called before the first `call`."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must have a method `call`")

    def _converted(self, value: Any) -> Any:
        if not isinstance(value, Tensor | np.ndarray):
            return value
        held, wanted = array(value), as_dtype(self.compute_dtype)
        dtype = wanted.stored if held.dtype.kind == "f" and wanted.is_floating else held.dtype
        return Tensor(held.astype(dtype, copy=isinstance(value, np.ndarray)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = nest.map_leaves(self._converted, args)
        if not self.built:
            self.build(
                nest.map_leaves(lambda x: tuple(getattr(x, "shape", ())), args[0] if args else ())
            )
            self.built = True
        if kwargs.get("training") is None or not _takes_training(type(self).call):
            kwargs.pop("training", None)
        return self.call(*args, **kwargs)


class Identity(Layer):
    def call(self, inputs: Any) -> Any:
        return inputs


class Concatenate(Layer):
    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def __call__(self, inputs: Any, training: Any = None) -> Any:
        return concat(list(map(self._converted, inputs)), self.axis)


def concatenate(inputs: Any, axis: int = -1, **kwargs: Any) -> Any:
    return Concatenate(axis, **kwargs)(inputs)


class Flatten(Layer):
    def call(self, inputs: Any) -> Any:
        return reshape(inputs, [len(inputs), math.prod(inputs.shape[1:])])


class Reshape(Layer):
    def __init__(self, target_shape: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_shape = tuple(target_shape)

    def call(self, inputs: Any) -> Any:
        return reshape(inputs, [len(inputs), *self.target_shape])


class Lambda(Layer):
    def __init__(
        self,
        function: Any,
        output_shape: Any = None,
        mask: Any = None,
        arguments: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.function, self.arguments = checks.function("function", function), arguments or {}

    def call(self, inputs: Any) -> Any:
        return self.function(inputs, **self.arguments)


class DenseFeatures(Layer):
    """Embedding columns have their untrained tables. `hr.keras.DenseFeatures` trains them."""

    def __init__(self, feature_columns: Any, trainable: bool = True, name: Any = None) -> None:
        super().__init__(name=name)
        self._columns = list(feature_columns)

    @op
    def __call__(self, features: Any, training: Any = None) -> Any:
        return feature_column.dense_features(unwrap(dict(features)), self._columns)


def _on_tensors(function: Function, texts: Any) -> Any:
    return unwrap(function(wrap(texts)))


class _Wrapped(Layer):
    """Has the attributes of the layer of headrace's that does its work."""

    _kind: ClassVar[Any]

    def __init__(
        self, *args: Any, trainable: bool = True, input_shape: Any = None, **kwargs: Any
    ) -> None:
        signature = inspect.signature(self._kind)
        dtype = kwargs.pop("dtype", None)
        self._result_dtype = None if dtype is None else as_dtype(dtype)
        if self._result_dtype and "dtype" in signature.parameters:
            kwargs["dtype"], self._result_dtype = self._result_dtype.name, None
        given = signature.bind(*argument(args), **argument(kwargs)).arguments
        for name in given.keys() & {"standardize", "split"}:
            if callable(given[name]):
                given[name] = functools.partial(_on_tensors, given[name])
        self._layer = self._kind(**given)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Unpickling asks before there is a layer.
            raise AttributeError(name)
        return getattr(self._layer, name)

    @classmethod
    def from_config(cls, config: Any) -> Self:
        layer = cls.__new__(cls)
        layer._layer, layer._result_dtype = cls._kind.from_config(config), None
        return layer

    def adapt(self, data: Any, *args: Any, **kwargs: Any) -> None:
        is_dataset = isinstance(data, dataset.Dataset)
        rows = dataset.Dataset(data._plan) if is_dataset else unwrap(data)
        self._layer.adapt(rows, *args, **kwargs)

    def set_vocabulary(self, *args: Any, **kwargs: Any) -> None:
        self._layer.set_vocabulary(*argument(args), **argument(kwargs))

    @op
    def call(self, inputs: Any, training: Any = None, **kwargs: Any) -> Any:
        layer, values = self._layer, _plain(inputs)
        if getattr(layer, "_is_random", False):
            is_training = training is None or bool(training)
            # In a pipeline the layer mixes its own seed into the row's generator.
            seed = None if draws.row.draws else getattr(layer, "seed", None)
            result = layer(
                values, draws.generator(seed) if is_training else None, training=is_training
            )
        else:
            result = layer(values, **unwrap(kwargs))
        wanted = self._result_dtype
        is_cast = wanted and wanted.is_numeric and getattr(result, "dtype", None) == np.float32
        return wrap(result.astype(wanted.stored) if wanted and is_cast else result)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)


class Sequential(Layer):
    """Layers in turn."""

    def __init__(self, layers: Any = None, trainable: bool = True, name: Any = None) -> None:
        super().__init__(name=name)
        self.layers: list[Any] = []
        for layer in layers or ():
            self.add(layer)

    def add(self, layer: Any) -> None:
        if not isinstance(layer, Layer):
            raise ValueError(f"only layers can be added, got {checks.brief(layer)}; use Lambda")
        self.layers.append(layer)

    def call(self, inputs: Any, training: Any = None) -> Any:
        for layer in self.layers:
            inputs = layer(inputs, training=training)
        return inputs


class Pipeline(Sequential):
    def __init__(self, layers: Any, name: Any = None) -> None:
        super().__init__(layers, name=name)


for _module in (layers, nn):
    for _name in _module.__all__:
        if _name[0].isupper() and _name not in globals():
            _members = {"_kind": getattr(_module, _name), "__module__": __name__}
            _alias = _name.replace("Average", "Avg").replace("Pooling", "Pool")
            globals()[_name] = globals()[_alias] = type(_name, (_Wrapped,), _members)

experimental = Namespace(
    f"{__name__}.experimental",
    preprocessing=SimpleNamespace(**{name: globals()[name] for name in layers.__all__}),
)
__getattr__ = out_of_scope(__name__)
