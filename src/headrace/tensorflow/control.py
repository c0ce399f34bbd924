"""Control flow, and the wrappers of functions. All of it runs at once, as plain Python."""

import builtins
import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.ops.ignore_errors import mark_droppable
from headrace.tensorflow import nest, ragged
from headrace.tensorflow.conversion import array, as_bytes, integers
from headrace.tensorflow.draws import refuse_rehearsal, row
from headrace.tensorflow.dtypes import as_dtype
from headrace.tensorflow.errors import DTypeError, InvalidArgumentError
from headrace.tensorflow.making import convert_to_tensor, zeros
from headrace.tensorflow.pinning import unpinned
from headrace.tensorflow.ragged_tensor import RaggedTensor
from headrace.tensorflow.shapes import TensorShape
from headrace.tensorflow.shaping import concat, split, stack, unstack
from headrace.tensorflow.specs import RaggedTensorSpec, TensorSpec
from headrace.tensorflow.tensor import Tensor

__all__ = [
    "TensorArray", "case", "cond", "control_dependencies", "device", "executing_eagerly", "foldl",
    "foldr", "function", "group", "init_scope", "map_fn", "name_scope", "no_op",
    "numpy_function", "print", "py_function", "scan", "switch_case", "vectorized_map", "while_loop",
]  # fmt: skip

Function = Callable[..., Any]
_CONVERTED = (bool, int, float, str, bytes, np.ndarray, np.generic)


def _tensors(value: Any) -> Any:
    """What comes out of a graph is a tensor, even if Python's number went in."""
    if type(value) is Tensor:
        return value
    if nest.is_nested(value):
        return nest.map_structure(_tensors, value)
    return convert_to_tensor(value) if isinstance(value, _CONVERTED) else value


def _turn(function: Function, *arguments: Any) -> Any:
    """An operation with a seed draws other numbers in each turn of a loop."""
    if draws := row.draws:
        draws.turn += 1
    return _tensors(function(*arguments))


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: Any = None) -> Any:
    if not (callable(true_fn) and callable(false_fn)):
        raise TypeError("true_fn and false_fn must be functions")
    return _tensors(true_fn() if pred else false_fn())


def case(
    pred_fn_pairs: Any,
    default: Any = None,
    exclusive: bool = False,
    strict: Any = 0,
    name: Any = None,
) -> Any:
    chosen = [function for holds, function in pred_fn_pairs if holds]
    if (exclusive and len(chosen) > 1) or not (chosen or default):
        raise InvalidArgumentError(f"case needs one true predicate, but there are {len(chosen)}")
    found = _tensors(chosen[0]() if chosen else default())
    return found[0] if not strict and type(found) in (list, tuple) and len(found) == 1 else found


def switch_case(branch_index: Any, branch_fns: Any, default: Any = None, name: Any = None) -> Any:
    is_list = not isinstance(branch_fns, dict) and callable(branch_fns[0])
    branches = dict(enumerate(branch_fns) if is_list else branch_fns)
    return _tensors(branches.get(int(branch_index), default or branches[max(branches)])())


def while_loop(
    cond: Function,
    body: Function,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: Any = None,
) -> Any:
    values, turns = _tensors(loop_vars), 0
    while (maximum_iterations is None or turns < int(maximum_iterations)) and cond(*values):
        found, turns = _turn(body, *values), turns + 1
        is_bare = len(loop_vars) == 1 and not (type(found) in (list, tuple) and len(found) == 1)
        values = nest.pack_sequence_as(loop_vars, nest.flatten([found] if is_bare else found))
    return values


def _rows(elems: Any) -> list[Any]:
    leaves = [x if type(x) is RaggedTensor else convert_to_tensor(x) for x in nest.flatten(elems)]
    if not nest.is_nested(elems):
        return list(leaves[0])
    return [nest.pack_sequence_as(elems, parts) for parts in zip(*leaves, strict=True)]


def _for_no_rows(fn: Function, elems: Any) -> Any:
    """Results without rows. Their other sizes are those that `fn` gives for a row of zeros."""
    blank = nest.map_structure(lambda x: zeros(array(x).shape[1:], array(x).dtype), elems)
    return nest.map_structure(lambda x: x[None][:0], _turn(fn, blank))


def _joined(rows: list[Any], signature: Any) -> Any:
    """One leaf of all the results of `map_fn`."""
    dtype = as_dtype(
        getattr(signature, "dtype", signature) if not _is_dtype(signature) else signature
    )
    if rows and rows[0].dtype is not dtype:
        raise DTypeError(
            f"fn returned {rows[0].dtype.name} in place of {dtype.name}; give fn_output_signature"
        )
    if isinstance(signature, RaggedTensorSpec):
        return ragged.stack(rows) if rows else ragged.constant([], dtype)
    if rows:
        return stack(rows)
    inner = signature.shape.dims if isinstance(signature, TensorSpec) else None
    return zeros([0, *(size or 0 for size in inner or ())], dtype)


def _is_dtype(signature: Any) -> bool:
    return not hasattr(signature, "shape") or isinstance(signature, type | np.dtype)


def _signature_of(leaf: Any) -> Any:
    if type(leaf) is RaggedTensor:
        return RaggedTensorSpec(leaf.shape[1:], leaf.dtype)
    return array(leaf).dtype


def map_fn(
    fn: Function,
    elems: Any,
    dtype: Any = None,
    parallel_iterations: Any = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: Any = None,
    fn_output_signature: Any = None,
) -> Any:
    signature = dtype if fn_output_signature is None else fn_output_signature
    signature = nest.map_structure(_signature_of, elems) if signature is None else signature
    results = [nest.flatten(_turn(fn, item)) for item in _rows(elems)]
    leaves = nest.flatten(signature)
    if not results and all(map(_is_dtype, leaves)):
        with contextlib.suppress(ValueError, TypeError):  # Zeros may be no input for it.
            return nest.pack_sequence_as(signature, nest.flatten(_for_no_rows(fn, elems)))
    if any(len(found) != len(leaves) for found in results):
        raise ValueError("fn's results are nested differently; give fn_output_signature")
    joined = [_joined([found[n] for found in results], leaf) for n, leaf in enumerate(leaves)]
    return nest.pack_sequence_as(signature, joined)


def _stacked(results: list[Any]) -> Any:
    if not results:
        raise InvalidArgumentError("elems must have at least one row")
    return nest.map_structure(lambda *rows: stack(rows), *results, check_types=False)


def vectorized_map(fn: Function, elems: Any, fallback_to_while_loop: Any = 1, warn: Any = 1) -> Any:
    results = [_turn(fn, item) for item in _rows(elems)]
    return _stacked(results) if results else _for_no_rows(fn, elems)


def _states(fn: Function, items: list[Any], initializer: Any) -> list[Any]:
    states = items[:1] if initializer is None else [_tensors(initializer)]
    for item in items[1:] if initializer is None else items:
        states.append(_turn(fn, states[-1], item))
    return states


def scan(
    fn: Function,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: Any = None,
) -> Any:
    step = -1 if reverse else 1
    states = _states(fn, _rows(elems)[::step], initializer)
    if initializer is not None and len(states) == 1:
        return nest.map_structure(lambda state: state[None][:0], states[0])
    return _stacked(states[initializer is not None :][::step])


def foldl(fn: Function, elems: Any, initializer: Any = None, **settings: Any) -> Any:
    return _states(fn, _rows(elems), initializer)[-1]


def foldr(fn: Function, elems: Any, initializer: Any = None, **settings: Any) -> Any:
    return _states(fn, _rows(elems)[::-1], initializer)[-1]


class TensorArray:
    """A list of tensors. As in TensorFlow's eager mode, `write` changes it and returns it."""

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: Any = None,
        clear_after_read: Any = None,
        *,
        element_shape: Any = None,
        **settings: Any,
    ) -> None:
        self.dtype, self.dynamic_size = as_dtype(dtype), bool(dynamic_size)
        self.element_shape = TensorShape(element_shape)
        self._items: list[Any] = [None] * int(size or 0)

    def size(self, name: Any = None) -> Tensor:
        return Tensor(np.int32(len(self._items)))

    def _checked(self, index: Any) -> int:
        if not 0 <= int(index) < len(self._items):
            raise InvalidArgumentError(f"index {index} is beyond the size {len(self._items)}")
        return int(index)

    def write(self, index: Any, value: Any, name: Any = None) -> "TensorArray":
        if self.dynamic_size:
            self._items += [None] * (int(index) + 1 - len(self._items))
        self._items[self._checked(index)] = tensor = convert_to_tensor(value, self.dtype)
        self.element_shape.assert_is_compatible_with(tensor.shape)
        return self

    def read(self, index: Any, name: Any = None) -> Any:
        if (item := self._items[self._checked(index)]) is not None:
            return item
        written = (other.shape for other in self._items if other is not None)
        return zeros(next(written, self.element_shape), self.dtype)

    def gather(self, indices: Any, name: Any = None) -> Any:
        if rows := list(map(self.read, integers(indices))):
            return stack(rows)
        known = self.element_shape.is_fully_defined()
        return zeros([0, *(self.element_shape if known else ())], self.dtype)

    def stack(self, name: Any = None) -> Any:
        return self.gather(list(range(len(self._items))))

    def concat(self, name: Any = None) -> Any:
        if self._items:
            return concat(list(map(self.read, range(len(self._items)))), 0)
        return zeros([0, *(size or 0 for size in (self.element_shape.dims or ())[1:])], self.dtype)

    def scatter(self, indices: Any, value: Any, name: Any = None) -> "TensorArray":
        for index, item in zip(integers(indices), unstack(value), strict=True):
            self.write(index, item)
        return self

    def unstack(self, value: Any, name: Any = None) -> "TensorArray":
        return self.scatter(list(range(len(array(value)))), value)

    def split(self, value: Any, lengths: Any, name: Any = None) -> "TensorArray":
        for index, item in enumerate(split(value, integers(lengths))):
            self.write(index, item)
        return self

    def identity(self) -> "TensorArray":
        return self

    def mark_used(self) -> None:
        """TensorFlow would otherwise warn."""

    def close(self, name: Any = None) -> None:
        self._items = []


def _argument(value: Any) -> Any:
    if type(value) in (list, tuple, dict):
        return nest.map_structure(_argument, value)
    return convert_to_tensor(value) if isinstance(value, np.ndarray | np.generic) else value


def _signed(spec: Any, value: Any) -> Any:
    if type(spec) in (list, tuple):
        return type(spec)(map(_signed, spec, value))
    if isinstance(spec, dict):
        return {key: _signed(spec[key], value[key]) for key in spec}
    if isinstance(spec, TensorSpec):
        value = convert_to_tensor(value, spec.dtype)
        if not spec.shape.is_compatible_with(value.shape):
            raise TypeError(f"the shape {value.shape} does not fit the input_signature {spec}")
    return value


def function(func: Any = None, input_signature: Any = None, **settings: Any) -> Any:
    """Converts arguments and results as a graph would. The function's Python runs in every call."""
    if func is None:
        return functools.partial(function, input_signature=input_signature)

    @functools.wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        if input_signature is not None and not kwargs:
            bound = max(len(args) - len(input_signature), 0)  # A method's `self`.
            args = (*args[:bound], *_signed(tuple(input_signature), args[bound:]))
        return _tensors(func(*map(_argument, args), **{k: _argument(v) for k, v in kwargs.items()}))

    vars(call)["python_function"] = func
    return call


def _calling(given: Function, returned: Function) -> Function:
    def outside(
        func: Any = None, inp: Any = None, Tout: Any = None, stateful: Any = 1, name: Any = None
    ) -> Any:
        if func is None:  # As a decorator.
            return lambda func: functools.wraps(func)(lambda *inp: outside(func, inp, Tout))
        if inp is None:
            return outside(Tout=Tout)(func)
        refuse_rehearsal()
        tensors = [x if type(x) is RaggedTensor else convert_to_tensor(x) for x in inp]
        try:
            return as_declared(unpinned(func)(*map(given, tensors)), Tout)
        except Exception as error:
            mark_droppable(error, True)  # In TensorFlow too, this code runs for every row.
            raise

    def as_declared(found: Any, Tout: Any) -> Any:
        if not isinstance(Tout, list | tuple):
            return returned(found, Tout)
        parts = found if isinstance(found, list | tuple) else [] if found is None else [found]
        if len(parts) != len(Tout):
            raise InvalidArgumentError(
                f"func returned {len(parts)} values, but Tout has {len(Tout)}"
            )
        return list(map(returned, parts, Tout))

    return outside


def _converted(value: Any, signature: Any) -> Any:
    if type(value) is RaggedTensor:
        return value
    return convert_to_tensor(value, signature if _is_dtype(signature) else signature.dtype)


def _exactly(value: Any, dtype: Any) -> Tensor:
    found = np.array(value, object if isinstance(value, str | bytes) else None)
    if found.dtype.kind in "OSUT":
        found = as_bytes(found.astype(object))
    if as_dtype(found.dtype) is not as_dtype(dtype):
        raise DTypeError(f"func returned {found.dtype}, but Tout has {as_dtype(dtype).name}")
    return Tensor(found)


py_function = _calling(lambda tensor: tensor, _converted)
numpy_function = _calling(Tensor.numpy, _exactly)


def _shown(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    found = value.numpy()
    return found.decode(errors="backslashreplace") if type(found) is bytes else found


def print(
    *inputs: Any, output_stream: Any = None, sep: str = " ", end: str = "\n", **_: Any
) -> None:
    refuse_rehearsal()
    stream = output_stream if hasattr(output_stream, "write") else sys.stderr
    builtins.print(*nest.map_structure(_shown, inputs), sep=sep, end=end, file=stream)


def _about_graphs(*args: Any, **kwargs: Any) -> Any:
    """Operations already run in order, on the CPU, and have no names."""
    return contextlib.nullcontext(args[0] if args else None)


control_dependencies = device = init_scope = name_scope = _about_graphs


def no_op(*inputs: Any, name: Any = None) -> None:
    """What it would wait for has already run."""


group = no_op


def executing_eagerly() -> bool:
    """False inside a pipeline's function, as in TensorFlow."""
    return row.draws is None
