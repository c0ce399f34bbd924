"""PyTorch's and JAX's arrays are arrays for every promise."""

import numpy as np
import pytest
from support import Failure, outcomes, values

import headrace as hr
from headrace import Dataset

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")

KINDS = {
    "torch": (lambda n: torch.full((2,), float(n)), "float32"),
    "bfloat16": (lambda n: torch.full((2,), float(n), dtype=torch.bfloat16), "bfloat16"),
    "gradient": (lambda n: torch.ones(2, requires_grad=True) * float(n), "float32"),
    "strided": (lambda n: torch.full((2, 3), int(n))[:, 1], "int64"),
    "jax": (lambda n: jax.numpy.full(2, int(n)), "int32"),
    "jax-bfloat16": (lambda n: jax.numpy.full(2, int(n), "bfloat16"), "bfloat16"),
}
ROWS = [[0, 0], [1, 1], [2, 2]]


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


def traits(tensor):
    return type(tensor), tensor.dtype, getattr(tensor, "requires_grad", None), tensor.tolist()


@pytest.mark.parametrize(
    "follow",
    [
        lambda d, _: d.prefetch(2),
        lambda d, _: d.filter(lambda _: True),
        lambda d, _: d.repeat(2).unique(),
        lambda d, _: d.cache(),
        lambda d, path: d.cache(path),
    ],
)
def test_rows_keep_their_type_in_every_epoch(kind, follow, tmp_path):
    make, dtype = kind
    dataset = follow(Dataset.range(3).map(make), tmp_path / "cache")
    assert dataset.element_spec == hr.TensorSpec((2,), dtype)
    for _ in range(2):
        assert list(map(traits, dataset)) == [traits(make(n)) for n in range(3)]


@pytest.mark.parametrize(
    "batch",
    [
        lambda make: Dataset.range(3).map(make).batch(3),
        lambda make: Dataset.range(3).map(make).padded_batch(3),
        lambda make: Dataset.range(3).map(make).ragged_batch(3).map(hr.Ragged.to_dense),
        lambda make: Dataset.range(3).map(make).unbatch().batch(2).batch(3),
        lambda make: Dataset.range(3).map(make).rebatch(2).batch(3),
        lambda make: Dataset.from_tensor_slices([make(n) for n in range(3)]).batch(3),
        lambda make: Dataset.range(3).flat_map(lambda n: Dataset.from_tensors(make(n))).batch(3),
    ],
)
def test_batches_are_numpy_arrays(kind, batch):
    make, dtype = kind
    found = batch(make).get_single_element()
    assert (type(found), found.dtype.name, found.tolist()) == (np.ndarray, dtype, ROWS)


def test_a_signature_casts_them(kind):
    assert values(Dataset.from_generator(lambda: map(kind[0], range(3)), np.float64)) == ROWS


def test_padding_takes_the_dtype_of_the_rows():
    rows = Dataset.range(1, 3).map(lambda n: torch.ones(int(n), dtype=torch.bfloat16))
    assert values(rows.padded_batch(2, padding_values=-1)) == [[[1, -1], [1, 1]]]


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_they_move_to_either_frameworks_device(kind, framework):
    device, want = ("cpu", torch.Tensor) if framework == "torch" else (jax.devices()[0], jax.Array)
    rows = list(Dataset.range(3).map(kind[0]).prefetch_to_device(device))
    assert all(isinstance(row, want) for row in rows)
    assert [row.tolist() for row in rows] == ROWS


def test_a_tensor_moves_to_another_torch_device():
    (row,) = Dataset.range(1).map(KINDS["torch"][0]).prefetch_to_device("meta")
    assert row.device.type == "meta"


def aligned_buffer():
    """JAX shares the memory of a NumPy array only if it is aligned."""
    spare = np.zeros(32, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:2]


@pytest.mark.parametrize("source", ["map", "generator", "list"])
@pytest.mark.parametrize("expose", ["itself", "view", "from_numpy", "jax"])
def test_a_function_may_refill_one_tensor(source, expose):
    buffer = aligned_buffer()
    tensor = torch.from_numpy(buffer)

    def refill(n):
        buffer[:] = n
        if expose == "jax":
            return jax.device_put(buffer).block_until_ready()
        return {"itself": tensor, "view": tensor[:], "from_numpy": torch.from_numpy(buffer)}[expose]

    rows = {
        "map": Dataset.range(3).map(refill),
        "generator": Dataset.from_generator(lambda: map(refill, range(3))),
        "list": Dataset.range(3).map(lambda n: {"x": [refill(n), "text"]}),
    }[source]
    if source == "list":
        assert [row["x"][0].tolist() for row in list(rows)] == ROWS
    else:
        assert values(rows.batch(3)) == [ROWS]


def test_changing_a_tensor_does_not_change_the_cache():
    dataset = Dataset.range(3).map(KINDS["torch"][0]).cache()
    for _ in range(3):
        assert [row.add_(1).tolist() for row in dataset] == [[1, 1], [2, 2], [3, 3]]


def test_the_budget_sees_them():
    rows = Dataset.counter().map(lambda _: torch.zeros(1 << 16)).filter(lambda _: True).take(100)
    with pytest.raises(hr.MemoryBudgetError):
        next(iter(rows.shuffle(100).with_options(hr.Options(memory_budget=8 << 20))))


class Unwilling:
    ndim = 1

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("not now")


@pytest.mark.parametrize("operator", ["batch", "padded_batch", "ragged_batch"])
@pytest.mark.parametrize(
    "bad, words", [(Unwilling, "not now"), (lambda: torch.ones(2).to_sparse(), "to_dense")]
)
def test_any_failure_to_collate_uses_up_its_rows(operator, bad, words):
    rows = Dataset.range(6).map(lambda n: bad() if n == 2 else np.ones(2))
    first, failure, last = outcomes(getattr(rows, operator)(2))
    assert words in failure.message
    assert len(first) == len(last) == 2


def test_a_failure_to_unbatch_uses_up_its_element():
    rows = Dataset.range(3).map(lambda n: Unwilling() if n == 1 else np.ones(1)).unbatch()
    assert [isinstance(outcome, Failure) for outcome in outcomes(rows)] == [False, True, False]
