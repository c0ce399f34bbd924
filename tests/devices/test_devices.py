"""prefetch_to_device and one_host_numpy_dataset, on torch's CPU, two JAX devices and CUDA."""

import contextlib
import threading
import time
import tracemalloc
from unittest import mock

import jax
import numpy as np
import pytest
import torch
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from support import RowError, fail_on, no_leaked_threads, restored, saved, with_optimizer

import headrace as hr
from headrace import Dataset
from headrace._core.devices import torch_target
from headrace._core.sources import device_arrays

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["torch", "jax", pytest.param("cuda", marks=needs_cuda)]


def device_of(name):
    return jax.devices("cpu")[1] if name == "jax" else torch.device(name.replace("torch", "cpu"))


def on_host(array, name):
    """The values of an array, which must be on the named device."""
    if name == "jax":
        assert array.devices() == {device_of(name)}
        return np.asarray(array)
    assert array.device.type == device_of(name).type
    return array.cpu().numpy()


def two_devices(*axes):
    return NamedSharding(Mesh(np.array(jax.devices("cpu")), ("data",)), PartitionSpec(*axes))


def table(rows=20):
    ids = np.arange(rows)
    return {"x": np.outer(ids, [1, 2]).astype(np.float32), "name": ids.astype(str)}, ids


def batches(source):
    return source.shuffle(8, seed=1).batch(6)


@pytest.mark.parametrize("name", DEVICES)
def test_numbers_move_and_text_stays(name):
    host = batches(Dataset.from_tensor_slices(table()))
    with no_leaked_threads():
        moved = list(host.prefetch_to_device(device_of(name)))
    for (features, ids), (want, want_ids) in zip(moved, host.iterator(epoch=0), strict=True):
        assert on_host(ids, name).tolist() == want_ids.tolist()
        assert np.array_equal(on_host(features["x"], name), want["x"])
        assert features["name"].tolist() == want["name"].tolist()


@pytest.mark.parametrize("name", DEVICES)
def test_ragged_and_sparse_parts_move(name):
    rows = {
        "tokens": hr.Ragged.from_rows([[1, 2], [], [3]]),
        "words": hr.Ragged.from_rows([["a"], ["b", "c"], []]),
        "counts": hr.Sparse([[0, 1], [2, 0]], [5.0, 6.0], [3, 2]),
    }
    (batch,) = Dataset.from_tensor_slices(rows).batch(3).prefetch_to_device(device_of(name))
    assert on_host(batch["tokens"].values, name).tolist() == [1, 2, 3]
    assert on_host(batch["tokens"].offsets, name).tolist() == [0, 2, 2, 3]
    assert on_host(batch["counts"].indices, name).tolist() == [[0, 1], [2, 0]]
    assert on_host(batch["counts"].values, name).tolist() == [5, 6]
    assert batch["counts"].shape == (3, 2)
    assert batch["words"] == rows["words"]
    assert "Ragged" in repr(batch["tokens"]) and "Sparse" in repr(batch["counts"])


@pytest.mark.parametrize("name", DEVICES)
def test_a_state_counts_delivered_batches_and_fits_the_host_pipeline(name):
    def host():
        return batches(Dataset.range(40).map(lambda x: x * 2))

    want = [batch.tolist() for batch in host()]
    with iter(host().prefetch_to_device(device_of(name), 3)) as iterator:
        for taken in range(len(want)):
            state = saved(iterator)
            again = restored(host().prefetch_to_device(device_of(name)), state)
            assert [on_host(batch, name).tolist() for batch in again] == want[taken:]
            assert [batch.tolist() for batch in restored(host(), state)] == want[taken:]
            next(iterator)


@pytest.mark.parametrize("dtype", [">f4", ">f8", ">i8", ">u2", ">c8"])
@pytest.mark.parametrize("name", DEVICES)
def test_big_endian_arrays_keep_their_values(name, dtype):
    values = np.arange(3).astype(dtype)
    rows = Dataset.from_tensors((values, hr.Ragged(values, [0, 1, 3])))
    ((dense, ragged),) = rows.prefetch_to_device(device_of(name))
    assert on_host(dense, name).tolist() == on_host(ragged.values, name).tolist() == [0, 1, 2]


def test_an_error_keeps_its_place():
    iterator = iter(Dataset.range(3).map(fail_on(1)).prefetch_to_device("cpu"))
    assert next(iterator) == 0
    with pytest.raises(RowError):
        next(iterator)
    assert next(iterator) == 2


def test_no_more_than_buffer_size_is_made_ahead():
    made = []
    with iter(Dataset.range(99).map(made.append).prefetch_to_device("cpu", 2)) as iterator:
        next(iterator)
        time.sleep(0.1)
        assert len(made) <= 3


def test_a_sharding_divides_each_leaf_along_its_batch():
    rows = (
        np.arange(24, dtype=np.float32).reshape(4, 6),
        np.arange(4),
        hr.Ragged([1], [0, 1, 1, 1, 1]),
    )
    dataset = Dataset.from_tensor_slices(rows).batch(4).enumerate()
    ((number, (x, y, ragged)),) = dataset.prefetch_to_device(two_devices("data", None))
    assert [shard.data.shape for shard in x.addressable_shards] == [(2, 6)] * 2
    assert [shard.data.tolist() for shard in y.addressable_shards] == [[0, 1], [2, 3]]
    assert number.is_fully_replicated and ragged.offsets.is_fully_replicated


def test_a_batch_that_does_not_divide_names_the_remedy():
    with pytest.raises(hr.DataError, match=r"element has the shape \(3,\).*drop_remainder"):
        list(Dataset.range(3).batch(3).prefetch_to_device(two_devices("data")))


@pytest.mark.parametrize("value", [np.int64(2**40 + 5), np.int64(-(2**31) - 1), np.uint64(2**32)])
def test_jax_never_truncates_an_integer(value):
    ids = {"id": np.array([value])}
    with pytest.raises(hr.DataError, match=r"element\['id'\].*jax_enable_x64"):
        list(Dataset.from_tensor_slices(ids).prefetch_to_device(device_of("jax")))
    with pytest.raises(hr.DataError, match=r"arrays\['id'\].*jax_enable_x64"):
        hr.one_host_numpy_dataset(ids, device_of("jax"))
    (row,) = Dataset.from_tensor_slices(ids).prefetch_to_device("cpu")
    assert row["id"].item() == value


@pytest.mark.parametrize("device", ["/gpu:0", "cuda:99", 3, None])
def test_a_bad_device_is_refused_at_the_call(device):
    with pytest.raises((TypeError, ValueError), match="device"):
        Dataset.range(3).prefetch_to_device(device)
    with pytest.raises((TypeError, ValueError), match="colocate_with"):
        hr.one_host_numpy_dataset([1], device)


def test_one_host_refuses_several_devices():
    with pytest.raises(ValueError, match="colocate_with spans 2 devices"):
        hr.one_host_numpy_dataset([1, 2], jax.device_put(np.zeros(2), two_devices("data")))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", DEVICES)
def test_one_host_gathers_the_hosts_batches_on_the_device(name, optimize):
    host = batches(Dataset.from_tensor_slices(table()).repeat(2))
    resident = batches(hr.one_host_numpy_dataset(table(), device_of(name)).repeat(2))
    assert resident.element_spec == host.element_spec
    with iter(host) as iterator:
        next(iterator)
        rest = restored(with_optimizer(resident, optimize), saved(iterator))
        for (features, ids), (want, want_ids) in zip(rest, iterator, strict=True):
            assert on_host(ids, name).tolist() == want_ids.tolist()
            assert np.array_equal(on_host(features["x"], name), want["x"])
            assert features["name"].tolist() == want["name"].tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint16", ">f4", "float16", "complex64"])
@pytest.mark.parametrize("name", DEVICES)
def test_one_host_rows_keep_their_values(name, dtype):
    values = np.arange(3).astype(dtype)
    rows = hr.one_host_numpy_dataset(values, device_of(name))
    assert [on_host(row, name).item() for row in rows] == values.tolist()


def test_one_host_takes_the_device_of_an_array_and_aliases_nothing():
    values = np.zeros((4, 2), np.float32)
    dataset = hr.one_host_numpy_dataset(values, torch.zeros(1)).batch(4)
    values[:] = 1
    dataset.get_single_element().fill_(2)
    assert not dataset.get_single_element().any()
    beside = jax.device_put(0, device_of("jax"))
    assert on_host(next(iter(hr.one_host_numpy_dataset(values, beside))), "jax").all()


@pytest.mark.parametrize("row_items", [1 << 10, 1 << 19])
@pytest.mark.parametrize("name", DEVICES)
def test_a_memmap_is_copied_in_slices(name, row_items, tmp_path, monkeypatch):
    monkeypatch.setattr(device_arrays, "SLICE_BYTES", 1 << 20)
    rows = (8 << 20) // row_items + 1
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (rows, row_items))
    mapped[:, -1] = np.arange(rows)
    tracemalloc.start()
    try:
        dataset = hr.one_host_numpy_dataset(mapped, device_of(name))
        assert tracemalloc.get_traced_memory()[1] < mapped.nbytes / 4
    finally:
        tracemalloc.stop()
    whole = on_host(dataset.batch(rows).get_single_element(), name)
    assert whole[:, -1].tolist() == list(range(rows))


@needs_cuda
def test_cuda_batches_are_not_overwritten_while_a_slow_consumer_reads_them():
    dataset = Dataset.range(50).map(lambda i: np.full(1 << 20, i, np.float32))
    sums = []
    for batch in dataset.prefetch_to_device("cuda"):
        torch.cuda._sleep(10_000_000)
        sums.append(batch.double().mean())
    assert torch.stack(sums).tolist() == list(range(50))


def test_the_prefetch_thread_follows_the_consumers_x64():
    dataset = Dataset.from_tensors(np.array([2**40])).prefetch_to_device(device_of("jax"))
    with jax.enable_x64(True):
        assert [batch.tolist() for batch in dataset] == [[2**40]]


class PretendCuda:
    """What `CudaTarget` asks of `torch.cuda`, where there is no GPU. It logs the order of work."""

    def __init__(self, monkeypatch):
        self.log, self._local = [], threading.local()
        for name in ("current_device", "current_stream", "device"):
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
        monkeypatch.setattr(torch_target, "_copy_stream", lambda n: self.stream(f"copies {n}"))

    def stream(self, name):
        stream = mock.Mock(record_event=lambda: name)
        stream.wait_event = lambda event: self.log.append(f"{name} waits for {event}")
        return stream

    def current_device(self):
        return getattr(self._local, "index", 0)

    def current_stream(self, device):
        return self.stream(f"{getattr(self._local, 'name', 'default')} {device.index}")

    @contextlib.contextmanager
    def device(self, device, stream="default"):
        self._local.index, self._local.name = device.index, stream
        yield


def test_cuda_is_the_consumers_device_and_waits_for_a_tensors_maker(monkeypatch):
    cuda = PretendCuda(monkeypatch)

    class OnGpu(torch.Tensor):
        is_cpu = False

        def to(self, device):
            cuda.log.append(f"to {device}")
            return self

        def record_stream(self, stream):
            cuda.log.append("kept")

    dataset = Dataset.range(1).map(lambda _: torch.zeros(2).as_subclass(OnGpu))
    dataset = dataset.prefetch_to_device("cuda")
    with cuda.device(torch.device("cuda", 3), "training"):
        assert len(list(dataset)) == 1
    assert cuda.log == [
        "to cuda:3",
        "training 3 waits for copies 3",
        "training 3 waits for default 3",
        "kept",
    ]
