"""`explain`, `repr`, `element_spec` and `cardinality` describe without embedding data."""

import functools
import pickle

import numpy as np
import pytest
from support import fail_on, stream, values, with_optimizer

import headrace as hr
from headrace import Dataset, TensorSpec


def pipeline(data):
    return Dataset.from_tensor_slices(data).shuffle(37).map(abs, name="magnitude").batch(12)


def test_explain_shows_operators_sizes_and_names():
    text = pipeline(np.zeros((50, 3), np.float16)).prefetch(2).explain()
    for word in ("from_tensor_slices", "float16", "shuffle", "37", "magnitude", "12", "prefetch"):
        assert word in text


def test_explain_shows_every_branch():
    text = Dataset.zip(Dataset.range(5).skip(1), stream(5).take(2)).explain()
    for word in ("zip", "range", "skip", "from_generator", "take"):
        assert word in text


def test_explain_shows_what_the_optimiser_does():
    dataset = Dataset.range(50).shuffle(50).batch(5)
    assert with_optimizer(dataset, True).explain() != with_optimizer(dataset, False).explain()


@pytest.mark.parametrize("describe", [repr, Dataset.explain])
@pytest.mark.parametrize(
    "source",
    [
        Dataset.from_tensor_slices,
        Dataset.from_tensors,
        Dataset.from_indexable,
        lambda data: Dataset.from_generator(iter, args=(data,)),
    ],
)
@pytest.mark.parametrize(
    "data", [np.full(100_000, 987654), ["987654"] * 1000], ids=["array", "list"]
)
def test_descriptions_hold_no_data(describe, source, data):
    text = describe(source(data).shuffle(5).batch(2))
    assert "987654" not in text
    assert 0 < len(text) < 1000


def test_specs_are_values():
    spec = TensorSpec([None, 2], "float32")
    assert spec == TensorSpec((None, 2), np.float32) != TensorSpec((None, 2), np.float64)
    assert spec != TensorSpec((3, 2), np.float32)
    assert len({spec, TensorSpec((None, 2), np.float32)}) == 1
    assert "float32" in repr(spec)


def test_element_spec_tells_text_from_bytes():
    spec = Dataset.from_tensor_slices({"s": ["a"], "b": [b"a"]}).batch(1, True).element_spec
    assert spec == {"s": TensorSpec((1,), str), "b": TensorSpec((1,), bytes)}
    assert spec["s"] != spec["b"]


def test_element_spec_after_map_has_the_results_nesting_and_dtypes():
    dataset = Dataset.range(4).map(lambda x: {"half": x / 2, "pair": (1, "a")})
    assert dataset.element_spec == {
        "half": TensorSpec((), np.float64),
        "pair": (TensorSpec((), np.int32), TensorSpec((), str)),
    }


def test_element_spec_passes_over_a_bad_first_row_that_is_ignored():
    dataset = Dataset.range(3).map(fail_on(0)).ignore_errors()
    assert dataset.element_spec == TensorSpec((), np.int64)


def test_element_spec_of_a_declared_generator_does_not_run_it():
    signature = (TensorSpec((None,), np.int8), TensorSpec((), bytes))
    assert (
        Dataset.from_generator(lambda: 1 / 0, output_signature=signature).element_spec == signature
    )


def test_element_spec_of_an_empty_mapped_dataset_is_explained():
    with pytest.raises(ValueError, match="element_spec"):
        _ = Dataset.range(0).map(abs).element_spec


def test_element_spec_advances_no_epoch():
    def build():
        return Dataset.range(20).shuffle(20, seed=1).random_map(lambda x, r: x + r.random(), seed=1)

    dataset = build()
    assert dataset.element_spec == TensorSpec((), np.float64)
    assert values(dataset) == values(build())


@pytest.mark.parametrize(
    "dataset, cardinality, word",
    [(Dataset.counter(), -1, "infinite|endless"), (stream(3), -2, "unknown")],
)
def test_len_says_why_there_is_none(dataset, cardinality, word):
    assert dataset.cardinality() == cardinality
    with pytest.raises(TypeError, match=word):
        len(dataset)
    assert dataset


def test_operators_leave_their_input_unchanged():
    dataset = Dataset.range(4)
    before = dataset.explain()
    dataset.shuffle(4).batch(2)
    dataset.with_options(hr.Options(optimize=False))
    assert (dataset.explain(), values(dataset)) == (before, [0, 1, 2, 3])


@pytest.mark.parametrize(
    "use",
    [
        lambda d: next(iter(d)),
        Dataset.explain,
        lambda d: d.element_spec,
        lambda d: d.prefetch(1),
        hr.profile,
    ],
)
@pytest.mark.parametrize("join", [Dataset.concatenate, Dataset.zip])
def test_a_plan_that_doubles_many_times_is_refused(join, use):
    dataset = functools.reduce(lambda d, _: join(d, d), range(40), Dataset.range(1))
    assert repr(dataset)
    with pytest.raises(ValueError, match="at most 1,000,000 operators"):
        use(dataset)


def test_flat_map_learns_its_spec_from_the_first_dataset_that_has_one():
    dataset = Dataset.range(3).flat_map(lambda n: Dataset.range(n).map(abs))
    assert dataset.element_spec == hr.TensorSpec((), np.int64)


def test_unpadded_buckets_do_not_promise_the_length_of_their_first_row():
    rows = Dataset.range(1, 4).map(np.arange)
    buckets = rows.bucket_by_sequence_length(len, [2, 3], [2, 2, 2], no_padding=True)
    assert buckets.element_spec.shape == (None, None)


def test_public_classes_pickle_under_their_public_names():
    classes = [getattr(hr, name) for name in hr.__all__ if name.endswith("Spec")]
    assert {cls.__module__ for cls in classes} == {"headrace"}
    spec = hr.DatasetSpec({"x": hr.RaggedSpec([None, None, None], np.int64, 2)})
    assert pickle.loads(pickle.dumps(spec)) == spec
    assert "ragged_rank=2" in repr(spec)
