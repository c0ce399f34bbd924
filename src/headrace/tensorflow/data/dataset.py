"""`tf.data.Dataset`: `hr.Dataset`, with tensors in its arguments, functions and elements."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace import dataset as plain
from headrace._core.data import checks, nest
from headrace._core.ops.windowing.window import HeldRows
from headrace._core.plan.node import Node
from headrace.tensorflow import draws, specs
from headrace.tensorflow.conversion import integers
from headrace.tensorflow.data import nodes
from headrace.tensorflow.data.functions import (
    OnTensors,
    WithoutDraws,
    WithRowDraws,
    element,
    own_element,
)
from headrace.tensorflow.data.iterator import Iterator, NumpyIterator
from headrace.tensorflow.data.options import Options
from headrace.tensorflow.dtypes import DType
from headrace.tensorflow.errors import InvalidArgumentError, NotFoundError
from headrace.tensorflow.installing import Imports
from headrace.tensorflow.philox import Philox
from headrace.tensorflow.shapes import TensorShape
from headrace.tensorflow.sparse_tensor import SparseTensor
from headrace.tensorflow.tensor import Tensor
from headrace.tensorflow.wrapping import WRAPPERS, unwrap, wrap

_RANDOM_BLOCK = 1024
_DEFAULT_GRAPH_SEED = 87654321


def argument(value: Any) -> Any:
    """A setting, such as a size or a path, in Python's own types."""
    kind = type(value)
    if kind is int or kind is bool or value is None:
        return value
    if isinstance(value, Tensor):
        return value._value.tolist()
    if kind is list or kind is tuple:
        return kind(map(argument, value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return kind(*map(argument, value))
    if isinstance(value, Mapping):
        return {key: argument(part) for key, part in value.items()}
    return value.dims if kind is TensorShape else value.dtype if kind is DType else value


def _padding(value: Any) -> Any:
    """Python's numbers stay, so that they take each component's dtype."""
    return nest.map_leaves(lambda v: v.encode() if type(v) is str else v, argument(value))


def _of(plan: Node) -> Dataset:
    dataset = Dataset.__new__(Dataset)
    dataset._plan = plan
    return dataset


def adopt(dataset: plain.Dataset) -> Dataset:
    """A dataset of tensors with the same elements."""
    return _of(dataset._plan)


def _recast(dataset: plain.Dataset, kind: Any, *fields: str) -> Dataset:
    """headrace has checked the arguments and made its node. This one also gives generators."""
    node = dataset._plan
    values = [getattr(node, name) for name in fields]
    return _of(kind(node.inputs[0], *values, name=node.name, seed=nodes.implicit_seed()))


def _scanning(function: Any, state: Any, drawn: Any) -> Any:
    return function(state, *drawn)


def _with_draws(*arguments: Any) -> Any:
    """The element, which `map` has unpacked or not, and its `RowDraws`."""
    return arguments


def _generated(_imports: Imports, generator: Any, *arguments: Any) -> Any:
    values = generator(*arguments)
    try:
        yield from map(unwrap, values)
    finally:
        if inspect.isgenerator(values):
            values.close()


def _every_cell(sizes: list[int], row: Tensor) -> Any:
    values = np.asarray(row._value)
    pairs = zip(sizes, values.shape, strict=True)
    shape = [own if size < 0 else size for size, own in pairs]
    return SparseTensor(np.argwhere(np.ones(values.shape)), values.ravel(), shape)


def _random_words(source: Philox, block: Any) -> Any:
    blocks = int(block) * _RANDOM_BLOCK // 4
    return source.skipping(blocks).words(_RANDOM_BLOCK).astype(np.int64)


def _random_word(seed: int | None, _position: Any) -> Any:
    return draws.generator(seed).integers(2**32, dtype=np.int64)


class Dataset(plain.Dataset):
    """Has the methods of `hr.Dataset`. Those not written out here only convert their arguments."""

    def __init__(self, variant_tensor: Any) -> None:
        """A subclass passes the dataset, or its `_variant_tensor`, whose elements it gives."""
        self._plan = plain.plan_of("variant_tensor", variant_tensor)

    @property
    def _variant_tensor(self) -> Dataset:
        return self

    @property
    def _plain(self) -> plain.Dataset:
        return plain.Dataset(self._plan)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        holds_datasets = type(tensors) is list and tensors and isinstance(tensors[0], plain.Dataset)
        rows = tensors if holds_datasets else own_element(tensors)
        return adopt(plain.Dataset.from_tensor_slices(rows, name))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        value = own_element(tensors)
        if any(isinstance(leaf, plain.Dataset | None) for leaf in nest.flatten(value)[0]):
            return adopt(plain.Dataset.from_indexable((value,), name))
        return adopt(plain.Dataset.from_tensors(value, name))

    @staticmethod
    def from_generator(
        generator: Any,
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        values = functools.partial(_generated, Imports(), checks.function("generator", generator))
        types, shapes = argument(output_types), argument(output_shapes)
        arguments = None if args is None else [element(value) for value in args]
        signature = specs.to_plain(output_signature)
        return adopt(
            plain.Dataset.from_generator(values, types, shapes, arguments, signature, name)
        )

    @staticmethod
    def random(
        seed: Any = None, rerandomize_each_iteration: bool | None = None, name: str | None = None
    ) -> Dataset:
        """Numbers below 2**32 without end. With a seed they are TensorFlow's."""
        seed, shared = checks.seed("seed", argument(seed)), draws.process.seed
        if rerandomize_each_iteration or (seed is None and rerandomize_each_iteration is None):
            return adopt(plain.Dataset.counter(name=name)).map(
                functools.partial(_random_word, seed)
            )
        seed = int(draws.generator().integers(2**31)) if seed is None else seed
        pair = _DEFAULT_GRAPH_SEED if shared is None else shared, seed
        key, stream = (value % (2**31 - 1) for value in pair)
        source = Philox(key, (stream if key or stream else 2**31 - 1) << 64)
        words = plain.Dataset.counter().map(functools.partial(_random_words, source))
        return adopt(words.unbatch().assert_cardinality(-1, name))

    def map(self, map_func: Any, *args: Any, **kwargs: Any) -> Dataset:
        function = OnTensors("map_func", map_func)
        mapped = self._plain.map(function, *argument(args), **argument(kwargs))
        return _recast(mapped, nodes.DrawingMap, "function", "calls", "executor")

    def filter(self, predicate: Any, name: str | None = None) -> Dataset:
        kept = self._plain.filter(OnTensors("predicate", predicate), name)
        return _recast(kept, nodes.DrawingFilter, "predicate")

    def flat_map(self, map_func: Any, name: str | None = None) -> Dataset:
        joined = self._plain.flat_map(WithRowDraws("map_func", map_func), name)
        return _recast(joined, nodes.DrawingFlatMap, "function")

    def interleave(self, map_func: Any, *args: Any, **kwargs: Any) -> Dataset:
        function = WithRowDraws("map_func", map_func)
        joined = self._plain.interleave(function, *argument(args), **argument(kwargs))
        return _recast(joined, nodes.DrawingInterleave, "function", "given")

    def random_map(self, fn: Any, **kwargs: Any) -> Dataset:
        function = WithoutDraws("fn", fn, "random_map, other than from their generator,")
        return adopt(self._plain.random_map(function, **argument(kwargs)))

    def scan(self, initial_state: Any, scan_func: Any, name: str | None = None) -> Dataset:
        # Each element is wrapped in a tuple, or `map` would unpack it.
        single = plain.Dataset.zip((self._plain,))
        drawn = plain.Dataset(nodes.DrawingMap(single._plan, _with_draws))
        function = functools.partial(_scanning, OnTensors("scan_func", scan_func))
        return adopt(drawn.scan(element(initial_state), function, name))

    def reduce(self, initial_state: Any, reduce_func: Any, name: str | None = None) -> Any:
        function = WithRowDraws("reduce_func", reduce_func, element)
        return wrap(self._plain.reduce(element(initial_state), function, name))

    def apply(self, transformation_func: Any, name: str | None = None) -> Any:
        changed = checks.function("transformation_func", transformation_func)(self)
        plain.plan_of("the result of transformation_func", changed)
        return changed if isinstance(changed, Dataset) else adopt(changed)

    def sparse_batch(self, batch_size: Any, row_shape: Any, name: str | None = None) -> Any:
        rows = self.map(functools.partial(_every_cell, integers(row_shape)))
        return rows.batch(batch_size, name=name)

    def batch(self, batch_size: Any, drop_remainder: Any = False, *args: Any, **kwargs: Any) -> Any:
        """Written out for speed, since programs call it for every window."""
        sizes = argument(batch_size), argument(drop_remainder), *map(argument, args)
        plan, is_plain = self._plan, not kwargs and list(map(type, sizes)) == [int, bool]
        if is_plain and type(plan) is HeldRows and (whole := plan.as_one_batch(*sizes)):
            return _of(whole)
        return adopt(plain.Dataset.batch(self, *sizes, **(kwargs and argument(kwargs))))

    def with_options(self, options: Any, name: str | None = None) -> Dataset:
        settings = options._plain() if isinstance(options, Options) else options
        return adopt(self._plain.with_options(settings, name))

    def options(self) -> Any:
        options = Options()
        options.threading.private_threadpool_size = self._plan.options.max_threads
        return options

    def get_single_element(self, name: str | None = None) -> Any:
        try:
            return wrap(self._plain.get_single_element(name))
        except ValueError as error:
            raise InvalidArgumentError(error) from error

    def at(self, index: Any, *, epoch: int = 0) -> Any:
        return wrap(self._plain.at(argument(index), epoch=epoch))

    def cardinality(self) -> Any:
        return Tensor(np.int64(self._plan.cardinality))

    @property
    def element_spec(self) -> Any:
        return specs.of_elements(self._plan)

    def iterator(self, epoch: int | None = None) -> Iterator:
        return Iterator(self._plan, epoch)

    def __iter__(self) -> Iterator:
        return Iterator(self._plan)

    def as_numpy_iterator(self) -> NumpyIterator:
        return NumpyIterator(self._plan)


def converting(method: Callable[..., Any], is_static: bool = True) -> Any:
    """One of headrace's functions that make datasets, for TensorFlow's arguments."""
    title, parameters = method.__name__, inspect.signature(method).parameters
    names = [
        name
        for name, parameter in parameters.items()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]

    def converted(name: str, value: Any) -> Any:
        if name == "shard_func":  # Files are cut by their size, and read back in their order.
            return None
        if callable(value) and (name.endswith("_func") or name in ("predicate", "key", "size")):
            return WithoutDraws(name, value, title)
        return _padding(value) if name == "padding_values" else argument(value)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if names and len(args) <= len(names):
            if twice := kwargs.keys() & names[: len(args)]:
                raise TypeError(f"{title} got two values for {twice.pop()}")
            args, kwargs = (), dict(zip(names, args, strict=False), **kwargs)
        kwargs = {name: converted(name, value) for name, value in kwargs.items()}
        if not is_static and "self" in kwargs:
            kwargs["self"] = plain.Dataset(kwargs["self"]._plan)
        if "seed" in parameters and parameters["seed"].default is kwargs.get("seed") is None:
            kwargs["seed"] = nodes.inner_seed()
        try:
            made = method(*argument(args), **kwargs)
        except FileNotFoundError as error:
            raise NotFoundError(error) from error
        return (
            adopt(made)
            if isinstance(made, plain.Dataset)
            else wrap(made)
            if type(made) is tuple
            else made
        )

    return call


for _name, _member in vars(plain.Dataset).items():
    if not _name.startswith("_") and _name not in vars(Dataset) and not _name.startswith("to_"):
        if isinstance(_member, staticmethod):
            setattr(Dataset, _name, staticmethod(converting(_member.__func__)))
        else:
            setattr(Dataset, _name, converting(_member, is_static=False))

WRAPPERS[plain.Dataset] = adopt
