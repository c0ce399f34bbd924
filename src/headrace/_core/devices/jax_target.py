"""JAX's devices and shardings."""

import copy
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from headrace._core.data.arrays import is_jax, to_numpy
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace._core.data.narrowing import Narrowing
from headrace._core.data.spec import cast
from headrace._core.devices.target import Target, map_arrays


def _jax_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype.newbyteorder("=")))


def _narrowing() -> Narrowing:
    remedy = "subtract an offset with map, or keep float64 with JAX's setting jax_enable_x64"
    return Narrowing("an array on its way to JAX", remedy)


def narrowed(value: Any, narrowing: Narrowing | None = None) -> Array:
    """The array in the dtype that JAX would give it, which JAX itself would wrap round silently."""
    try:
        array = to_numpy(value, "is a tensor that")
    except TypeError as error:
        raise DataError(str(error)) from None
    dtype = _jax_dtype(array.dtype)
    try:
        return array if dtype == array.dtype else cast(array, dtype, narrowing or _narrowing())
    except ValueError:
        raise DataError(
            f"is {array.dtype} with values from {array.min()} to {array.max()}, which JAX would "
            f"cut to {dtype}; make them smaller with map (hash or look up ids), or call "
            "jax.config.update('jax_enable_x64', True)"
        ) from None


def _write(table: Any, rows: Any, start: Any) -> Any:
    return jax.lax.dynamic_update_slice_in_dim(table, rows, start, 0)


_write_in_place = jax.jit(_write, donate_argnums=0)
_take = jax.jit(lambda table, positions: table[positions])


class JaxTarget(Target):
    def __init__(self, place: Any) -> None:
        self.place, self._narrowing = place, _narrowing()
        self._x64: bool = jax.enable_x64.value

    def bound(self) -> Target:
        target = copy.copy(self)
        target._x64 = jax.enable_x64.value
        return target

    def __str__(self) -> str:
        return f"JAX {self.place}"

    def _placement(self, shape: tuple[int, ...], is_part: bool) -> Any:
        place = self.place
        if not isinstance(place, NamedSharding):
            return place
        # Leaves with fewer axes, such as labels, take the first part of the partition.
        axes = () if is_part else tuple(place.spec)[: len(shape)]
        place = place.update(spec=PartitionSpec(*axes))  # type: ignore[no-untyped-call]
        try:
            place.shard_shape(shape)
        except ValueError:
            raise DataError(
                f"has the shape {shape}, which {place.spec} cannot divide evenly over the mesh "
                f"{dict(place.mesh.shape)}; batch with a size that divides, and drop_remainder=True"
            ) from None
        return place

    def send(self, element: Any) -> Any:
        with jax.enable_x64(self._x64):
            return map_arrays(self._put, element)

    def _put(self, array: Any, is_part: bool) -> Any:
        sent = array if is_jax(array) else narrowed(array, self._narrowing)
        return jax.device_put(sent, self._placement(sent.shape, is_part))

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        narrowed(np.array([shape[0]]))  # Positions must fit too.
        with jax.default_device(self.place):
            return jax.device_put(jax.numpy.zeros(shape, _jax_dtype(dtype)), self.place)

    def write(self, table: Any, start: int, rows: Array) -> Any:
        on_device = jax.device_put(narrowed(rows, self._narrowing), self.place)
        return _write_in_place(table, on_device, start).block_until_ready()

    def take(self, table: Any, positions: Array) -> Any:
        return _take(table, positions)


class _WholeTarget(JaxTarget):
    """Each process has the whole element, and sends the parts that its own devices hold."""

    joins_ranks = True

    def _put(self, array: Any, is_part: bool) -> Any:
        # `device_put` would compare the processes' values, in a collective on the prefetch thread.
        whole = narrowed(array, self._narrowing)
        place = self._placement(whole.shape, is_part)
        return jax.make_array_from_callback(whole.shape, place, whole.__getitem__)


class _GlobalTarget(JaxTarget):
    """Each process sends its own rows, and together they make arrays that span all processes."""

    joins_ranks = True

    def __init__(self, place: NamedSharding, num_shards: int) -> None:
        super().__init__(place)
        self._num_shards = num_shards

    def _put(self, array: Any, is_part: bool) -> Any:
        if is_part:
            raise DataError(
                "is Ragged or Sparse, whose parts cannot be joined across processes; make it "
                "dense with padded_batch or map"
            )
        shape = array.shape and (len(array) * self._num_shards, *array.shape[1:])
        place = self._placement(shape, is_part)
        return jax.make_array_from_process_local_data(place, narrowed(array), shape)  # type: ignore[no-untyped-call]


def _process_shares(place: NamedSharding) -> int:
    """How many different sets of a batch's rows the processes hold."""
    by_rows = place.update(spec=PartitionSpec(*place.spec[:1]))  # type: ignore[no-untyped-call]
    every, own = by_rows.devices_indices_map((place.mesh.size,)), by_rows.addressable_devices
    return len({every[d][0].start for d in every}) // len({every[d][0].start for d in own})


def _sharding_target(name: str, place: Any, num_shards: int) -> Target:
    if place.is_fully_addressable:
        return JaxTarget(place)
    if num_shards <= 1:
        return _WholeTarget(place)
    if not isinstance(place, NamedSharding):
        raise TypeError(f"{name} must be a NamedSharding, to join the rows of several processes")
    shares = _process_shares(place)
    if shares != num_shards:
        raise ValueError(
            f"the dataset is divided among {num_shards} ranks, but {name} divides a batch among "
            f"{shares}, by {place.spec} over the mesh {dict(place.mesh.shape)}; give shard_batches "
            "that number, or partition the first axis over all processes"
        )
    return _GlobalTarget(place, shares)


def jax_target(name: str, place: Any, *, single: bool, num_shards: int) -> Target | None:
    """None if `place` is nothing of JAX's."""
    if isinstance(place, jax.Array):
        place = place.sharding
    if not isinstance(place, jax.sharding.Sharding):
        return JaxTarget(place) if isinstance(place, jax.Device) else None
    if not single:
        return _sharding_target(name, place, num_shards)
    if len(place.device_set) > 1:
        raise ValueError(f"{name} spans {len(place.device_set)} devices; give a single one")
    return JaxTarget(next(iter(place.device_set)))
