"""Batches of rows that differ in length: padded_batch and ragged_batch."""

import copy
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import checks, nest
from headrace._core.data.block import Block
from headrace._core.data.checks import brief
from headrace._core.data.columns import AnyColumn, Objects, check_stackable, stack_leaf
from headrace._core.data.elements import Array, Indices, from_python
from headrace._core.data.errors import DataError
from headrace._core.data.narrowing import Narrowing
from headrace._core.data.python_rows import PythonRows
from headrace._core.data.ragged import Ragged, RaggedRows, RaggedSpec
from headrace._core.data.spans import EXACT_PADDING, filled, offsets_of
from headrace._core.data.sparse import Sparse, SparseSpec
from headrace._core.data.spec import Shape, TensorSpec, as_shape, dtype_name
from headrace._core.ops.batching.batch import Batch
from headrace._core.plan.node import frozen
from headrace._core.run.context import Context


def check_token_axis(operator: str, name: str, lengths: Indices, tokens: Any) -> None:
    """Tokenizers can give one text as a batch of one, which would count as a single token."""
    is_ids = isinstance(tokens, np.ndarray) and tokens.dtype.kind in "iu" and tokens.ndim == 2
    if is_ids and tokens.shape[1] > 1 and len(lengths) > 1 and (lengths == 1).all():
        raise DataError(
            f"{operator} counts tokens along the first axis, which is 1 in every row of {name}; "
            "if a tokenizer gave a batch of one, take [0] of it"
        )


def _per_leaf(name: str, value: Any, structure: nest.Structure) -> list[Any]:
    if isinstance(value, list) and structure.type is not None and structure.type is not dict:
        value = tuple(value)
    try:
        return structure.flatten_up_to(value)
    except ValueError:
        raise DataError(
            f"{name} must nest like the elements, {nest.outline(structure)}; got {brief(value)}"
        ) from None


def canonical(value: Any) -> str:
    """For fingerprints: the same text for lists, tuples and NumPy's numbers."""
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{key!r}: {canonical(value[key])}" for key in value)) + "}"
    if isinstance(value, np.ndarray | np.generic):
        return canonical(value.tolist())
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(canonical, value)) + "]"
    return repr(value)


def _check_sizes(value: Any, depth: int = 0) -> None:
    if isinstance(value, dict | list | tuple) and depth < 64:
        for item in value.values() if isinstance(value, dict) else value:
            _check_sizes(item, depth + 1)
    elif value is not None:
        as_shape("padded_shapes", value)


def checked_values(values: Any) -> Any:
    """A copy of the argument `padding_values`."""
    for value in nest.flatten(values)[0]:
        if value is not None:
            from_python(value, "padding_values")
    return copy.deepcopy(values)


def _checked_multiples(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict) and depth < 64:
        return {key: _checked_multiples(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < 64:
        return tuple(_checked_multiples(item, depth + 1) for item in value)
    return checks.integer("pad_to_multiple_of", 1 if value is None else value, 1, 2**31)


def _for_every_key(name: str, values: Any, element: Any) -> Any:
    """`values`, with None for the keys of `element` that it leaves out.

    One value for a key stands for all that is nested under that key.
    """
    if not isinstance(values, dict | tuple | list):
        return nest.map_leaves(lambda _: values, element)
    if isinstance(values, dict) and isinstance(element, dict):
        if unknown := [key for key in values if key not in element]:
            raise DataError(
                f"{name} must nest like the elements, which have {brief(list(element))}, "
                f"but it names {brief(unknown[0])}"
            )
        absent = {key: element[key] for key in element if key not in values}
        given = {key: _for_every_key(name, values[key], element[key]) for key in values}
        return nest.map_leaves(lambda _: None, absent) | given
    if type(values) in (tuple, list) and type(element) is tuple and len(values) == len(element):
        return type(values)(map(partial(_for_every_key, name), values, element))
    return values


class _Target(NamedTuple):
    """What one leaf is padded to, and with."""

    name: str
    shape: Shape | None
    value: Any
    narrowing: Narrowing
    multiple: int | tuple[int, ...]  # Of the first axis, or of each.


class Padding:
    """What `padded_shapes`, `padding_values`, `padding_side` and `pad_to_multiple_of` ask for."""

    def __init__(self, shapes: Any, values: Any, side: Any = "right", multiple: Any = None) -> None:
        _check_sizes(shapes)
        self._shapes, self._values = copy.deepcopy(shapes), checked_values(values)
        if checks.text("padding_side", side) not in ("left", "right"):
            raise ValueError(f"padding_side must be 'left' or 'right', got {brief(side)}")
        self._at_left: bool = side == "left"
        self.multiple = _checked_multiples(multiple)
        self._latest: tuple[nest.Structure, list[_Target]] | None = None

    def __str__(self) -> str:
        return (
            f"padded_shapes={canonical(self._shapes)}, padding_values={canonical(self._values)}"
            + ", padding_side=left" * self._at_left
            + (f", pad_to_multiple_of={canonical(self.multiple)}" if self.multiple != 1 else "")
        )

    def multiples(self, structure: nest.Structure) -> list[Any]:
        """For each leaf, the multiple of its first axis, or a tuple with that of each axis."""
        name, count = "pad_to_multiple_of", structure.num_leaves
        if isinstance(self.multiple, int):
            return [self.multiple] * count
        given = _for_every_key(name, self.multiple, structure.unflatten([0] * count))
        found = [1 if each is None else each for each in _per_leaf(name, given, structure)]
        for each in found:
            if not all(isinstance(n, int) for n in (each if type(each) is tuple else [each])):
                raise DataError(
                    f"{name} must nest like the elements, {nest.outline(structure)}; got "
                    f"{brief(self.multiple)}"
                )
        return found

    def _targets(self, structure: nest.Structure) -> list[_Target]:
        if (latest := self._latest) and (latest[0] is structure or latest[0] == structure):
            return latest[1]
        shapes = [None] * structure.num_leaves
        if self._shapes is not None:
            shapes = _per_leaf("padded_shapes", self._shapes, structure)
        values = [self._values] * structure.num_leaves
        if isinstance(self._values, tuple | list | dict):
            given = _for_every_key(
                "padding_values", self._values, structure.unflatten([0] * len(values))
            )
            values = _per_leaf("padding_values", given, structure)
        targets = [
            _Target(
                name,
                None if shape is None else as_shape("padded_shapes", shape),
                value,
                Narrowing(f"padding_values for {name}", EXACT_PADDING),
                multiple,
            )
            for name, shape, value, multiple in zip(
                nest.leaf_names(structure), shapes, values, self.multiples(structure), strict=True
            )
        ]
        self._latest = structure, targets
        return targets

    def spec(self, rows: Any, batch_size: int | None) -> Any:
        leaves, structure = nest.flatten(rows)
        batches = []
        for leaf, (name, target, value, narrowing, multiple) in zip(
            leaves, self._targets(structure), strict=True
        ):
            if isinstance(leaf, SparseSpec):
                raise _sparse_error(name)
            if target is not None and leaf.shape is not None:
                _check_rank(name, target, len(leaf.shape))
            if leaf.shape is not None:
                _by_axis(name, multiple, len(leaf.shape))
            if leaf.shape != () and not isinstance(leaf.dtype, type):
                _fill((), np.zeros(0, leaf.dtype), value, name, narrowing)
            batches.append(TensorSpec(target or leaf.shape, leaf.dtype)._batched(batch_size))
        return structure.unflatten(batches)

    def collate(
        self, rows: Block, context: Context, known: list[Any] | None, length: int | None = None
    ) -> Any:
        """Pad each leaf. An axis whose size neither `padded_shapes` nor the leaf's `known` spec
        gives is padded to `length`, or to the longest row.
        """
        rows = _by_leaf(rows)
        structure, batches = rows.structure, []
        for index, (name, target, value, narrowing, multiple) in enumerate(
            self._targets(structure)
        ):
            column = _uneven(rows.columns[index], structure, index)
            if not target and isinstance(column, np.ndarray) and column.ndim == 1:
                batches.append(column)
                continue
            longest, like = _extent(column)
            multiples = _by_axis(name, multiple, len(longest))
            if target is None:
                target = (known and known[index].shape) or (None,) * len(longest)
            _check_rank(name, target, len(longest))
            free = longest if length is None else (length,) * len(longest)
            if multiple != 1:
                free = tuple([n + -n % step for n, step in zip(free, multiples, strict=True)])
            shape = tuple([free[axis] if n is None else n for axis, n in enumerate(target)])
            if shape != longest and any(map(operator.gt, longest, shape)):
                raise DataError(
                    f"{name} reaches the shape {longest}, which is more than the padded shape "
                    f"{shape}; allow more in padded_shapes, or cut the rows with map"
                )
            if not (isinstance(column, np.ndarray) and shape == longest):
                remedy = "pad less (see padded_shapes), or use smaller batches"
                reservation = context.reserve("a padded batch", remedy)
                reservation.check(rows.rows * math.prod(shape) * like.itemsize)
                if known and not like.size and isinstance(known[index].dtype, type):
                    like = np.zeros(0, known[index].dtype)  # Empty rows show no type of string.
                column = _write(
                    column, _fill((rows.rows, *shape), like, value, name, narrowing), self._at_left
                )
            batches.append(column)
        return structure.unflatten(batches)


def _by_leaf(rows: Block) -> Block:
    rows = rows.by_leaf()
    if not any(type(column) is PythonRows for column in rows.columns):
        return rows
    parts = [c.by_leaf() if type(c) is PythonRows else ([c], nest.leaf()) for c in rows.columns]
    structure = nest.compose(rows.structure, [structure for _, structure in parts])
    return Block(structure, [column for columns, _ in parts for column in columns], rows.rows)


def _sparse_error(name: str) -> DataError:
    return DataError(
        f"{name} is sparse, which cannot be padded; call to_dense in map, or use batch"
    )


def _check_rank(name: str, target: Shape, rank: int) -> None:
    if len(target) != rank:
        raise DataError(f"padded_shapes has {list(target)} for {name}, which has {rank} axes")


def _by_axis(name: str, multiple: int | tuple[int, ...], rank: int) -> tuple[int, ...]:
    if isinstance(multiple, int):
        return (multiple, *[1] * rank)[:rank]
    if len(multiple) != rank:
        raise DataError(f"pad_to_multiple_of has {multiple} for {name}, which has {rank} axes")
    return multiple


def _fill(shape: Sequence[int], like: Array, value: Any, name: str, narrowing: Narrowing) -> Array:
    try:
        return filled(shape, like, value, f"for {name}, padding_values", narrowing=narrowing)
    except ValueError as error:
        raise DataError(str(error)) from None


def _uneven(column: AnyColumn, structure: nest.Structure, index: int) -> Any:
    """A leaf's rows as one array, as `RaggedRows`, or as a list of arrays or `Ragged`s."""
    if isinstance(column, np.ndarray | RaggedRows):
        return column
    rows = tuple(column)
    if _are_plain_numbers(rows):  # The checks below take longer than the padding.
        with suppress(ValueError):
            return _joined(rows)
    if any(isinstance(row, Sparse) for row in rows):
        raise _sparse_error(nest.leaf_name(structure, index))
    if not isinstance(rows[0], Ragged) and getattr(rows[0], "ndim", 0) == 0:
        return stack_leaf(rows, structure, index)
    if any(isinstance(row, Ragged) for row in rows):
        ranks = {len(getattr(row, "shape", ())) for row in rows}
        if len(ranks) > 1:
            name = nest.leaf_name(structure, index)
            raise DataError(f"cannot batch {name}: its rows have {sorted(ranks)} axes")
        samples = [_flat_values(row).ravel()[:1] for row in rows]
        check_stackable(samples, structure, index, same_shape=False)
        return list(rows)
    arrays = check_stackable(rows, structure, index, same_shape=False)
    return arrays if len({array.shape[1:] for array in arrays}) > 1 else _joined(arrays)


def _are_plain_numbers(rows: Sequence[Any]) -> bool:
    if set(map(type, rows)) != {np.ndarray} or rows[0].dtype.kind not in "biuf":
        return False
    return len(set(map(operator.attrgetter("dtype"), rows))) == 1


def _joined(arrays: Sequence[Array]) -> RaggedRows:
    """Raises ValueError unless the arrays differ only in their first axis."""
    values = np.concatenate(arrays)
    lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
    return RaggedRows.from_offsets(values, offsets_of(lengths))


def _extent(column: Any) -> tuple[tuple[int, ...], Array]:
    """The largest size along each axis of a row, and an array with the rows' dtype."""
    if isinstance(column, RaggedRows):
        return (int(column.lengths.max()), *column.values.shape[1:]), column.values
    if isinstance(column, np.ndarray):
        return column.shape[1:], column
    like = np.concatenate([_flat_values(row).ravel()[:1] for row in column])
    return tuple(np.max(list(map(_bounding_shape, column)), axis=0).tolist()), like


def _flat_values(row: Any) -> Array:
    return _flat_values(row.values) if isinstance(row, Ragged) else np.asarray(row)


def _bounding_shape(row: Any) -> tuple[int, ...]:
    if not isinstance(row, Ragged):
        return tuple(row.shape)
    return (len(row), int(row.row_lengths().max(initial=0)), *_bounding_shape(row.values)[1:])


def _write(rows: Any, padded: Array, at_left: bool = False) -> Array:
    """`at_left` puts the padding of each row's first axis before it."""
    if at_left and padded.ndim > 1:
        for row, place in zip(rows, padded, strict=True):
            _write(row, place[len(place) - len(row) :])
    elif isinstance(rows, RaggedRows) and rows.values.shape[1:] == padded.shape[2:]:
        rows.write_into(padded)
    elif isinstance(rows, np.ndarray):
        padded[tuple(map(slice, rows.shape))] = rows
    else:
        for row, place in zip(rows, padded, strict=False):
            _write(row, place)
    return padded


@frozen
class PaddedBatch(Batch):
    padding: Padding

    operator = "padded_batch"

    def check(self) -> None:
        self.known_leaves()

    def arguments(self) -> str:
        return f"{super().arguments()}, {self.padding}"

    def spec(self) -> Any:
        return self.padding.spec(self.source.general_spec(), self.known_size)

    def collate(self, rows: Block, context: Context) -> Any:
        return self.padding.collate(rows, context, self.input_leaves)


@frozen
class RaggedBatch(Batch):
    """A leaf with axes becomes ragged unless its shape is known to be fixed, so that its type
    never depends on which rows share a batch.
    """

    offsets_dtype: Any

    operator = "ragged_batch"

    def arguments(self) -> str:
        return f"{super().arguments()}, {dtype_name(self.offsets_dtype)}"

    def spec(self) -> Any:
        def batched(leaf: TensorSpec) -> TensorSpec:
            rank = _ragged_rank(leaf) if self.input_leaves else int(bool(leaf.shape))
            if type(leaf) is not TensorSpec or not rank:
                return leaf._batched(self.known_size)
            shape = leaf.shape and (self.known_size, *[None] * rank, *leaf.shape[rank:])
            return RaggedSpec(shape, leaf.dtype, rank)

        return nest.map_leaves(batched, self.source.spec())

    def collate(self, rows: Block, context: Context) -> Any:
        rows = _by_leaf(rows)
        return rows.structure.unflatten(
            [self._leaf(column, rows.structure, index) for index, column in enumerate(rows.columns)]
        )

    def _leaf(self, column: AnyColumn, structure: nest.Structure, index: int) -> Any:
        rank = _ragged_rank(self.input_leaves[index]) if self.input_leaves else 1
        if isinstance(column, Objects) and (not rank or isinstance(column.items[0], Sparse)):
            return stack_leaf(tuple(column), structure, index)
        rows = _uneven(column, structure, index)
        if isinstance(rows, np.ndarray):
            if not rank or rows.ndim == 1:
                return rows
            batch = _with_ragged_rank(rows, 1)
        else:
            batch = rows.stacked() if isinstance(rows, RaggedRows) else Ragged._stack(rows)
        return _with_ragged_rank(batch, rank)._with_offsets_dtype(self.offsets_dtype)


def _ragged_rank(row: TensorSpec) -> int:
    """How many leading axes of a row it takes to cover all that vary."""
    if row.shape is None:
        return 1
    return max((axis + 1 for axis, size in enumerate(row.shape) if size is None), default=0)


def _with_ragged_rank(batch: Any, rank: int) -> Any:
    if isinstance(batch, Ragged):
        return Ragged._of(_with_ragged_rank(batch.values, rank - 1), batch.offsets)
    if rank <= 0 or batch.ndim < 2:
        return batch
    rows, length = batch.shape[:2]
    values = batch.reshape(rows * length, *batch.shape[2:])
    return Ragged._of(_with_ragged_rank(values, rank - 1), np.arange(rows + 1) * length)
