"""The runs that test_jax_processes.py judges: two processes of two devices each."""

import importlib
import itertools
import os
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

import headrace as hr
from support.two_ranks import die, join_jax, launch, note, report

ROWS, BATCH, STEPS = 24, 8, 8


def rows():
    ids = np.arange(ROWS)
    return hr.Dataset.from_tensor_slices((np.outer(ids, [1, 1]), ids)).shuffle(ROWS, seed=1)


def sharding(*axes, shape=(-1, 1)):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), shape), ("data", "model"))
    return NamedSharding(mesh, PartitionSpec(*axes))


def train(rank, ranks, kill_at=None):
    batches = rows().repeat().batch(BATCH).shard_batches(ranks, rank)
    iterator = iter(batches.prefetch_to_device(sharding("data")))
    whole = jax.jit(lambda array: array, out_shardings=sharding())
    add = jax.jit(lambda total, x: 2 * total + x.sum(), out_shardings=sharding())
    total = jax.make_array_from_callback((), sharding(), lambda _: np.int32(0))
    manager = ocp.CheckpointManager(os.path.abspath("checkpoints"))
    if manager.latest_step() is not None:
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore({"total": total}),
            data=hr.orbax.IteratorRestore(iterator),
        )
        total = manager.restore(manager.latest_step(), args=items).state["total"]
    for x, y in itertools.islice(iterator, STEPS - iterator.position):
        total = add(total, x)
        note("global", whole(y).tolist())
        note("own", [row for shard in y.addressable_shards for row in shard.data.tolist()])
        if iterator.position == kill_at:
            manager.wait_until_finished()
            die()
        if kill_at and iterator.position == kill_at - 1:
            items = ocp.args.Composite(
                state=ocp.args.StandardSave({"total": total}), data=hr.orbax.IteratorSave(iterator)
            )
            manager.save(iterator.position, args=items)
    note("total", total.item())
    if ranks > 1:
        other_cases(rank, ranks, whole)


def other_cases(rank, ranks, whole):
    batches = rows().batch(BATCH)
    own = batches.shard_batches(ranks, rank)
    for x, _ in own.take(1).prefetch_to_device(sharding("data", "model", shape=(2, 2))):
        note("two axes", whole(x).tolist())
    unseeded = hr.Dataset.range(ROWS).shuffle(ROWS).batch(BATCH)
    with mock.patch.object(multihost_utils, "process_allgather", side_effect=AssertionError):
        undivided = list(unseeded.prefetch_to_device(sharding("data")))
    note("undivided", [row for batch in undivided for row in whole(batch).tolist()])
    try:
        own.prefetch_to_device(sharding())
    except ValueError as error:
        note("replicated", str(error))
    try:
        ragged = hr.Dataset.range(8).map(np.arange).ragged_batch(4).shard_batches(ranks, rank)
        list(ragged.prefetch_to_device(sharding("data")))
    except hr.DataError as error:
        note("ragged", str(error))
    jax.distributed.shutdown()


if __name__ == "__main__":
    importlib.import_module("headrace.orbax")
    killed = launch(train, 5, join=join_jax, killed=True)
    resumed = launch(train, join=join_jax)
    report({"killed": killed, "resumed": resumed, "alone": launch(train, join=join_jax, ranks=1)})
