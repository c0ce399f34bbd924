"""sample_from_datasets, choose_from_datasets and rejection_resample."""

import collections
import json

import numpy as np
import pytest
from support import (
    run_python,
    saved,
    stream,
    values,
)

import headrace as hr
from headrace import Dataset


def sampled(**options):
    return Dataset.sample_from_datasets([Dataset.range(30), Dataset.range(100, 130)], **options)


def test_sampling_keeps_the_order_of_each_input_and_drains_them_all():
    rows = values(sampled(weights=[9, 1], seed=1))
    assert [x for x in rows if x < 100] == list(range(30))
    assert [x for x in rows if x >= 100] == list(range(100, 130))


def test_sampling_can_stop_at_the_first_empty_input():
    rows = values(sampled(weights=[9, 1], seed=1, stop_on_empty_dataset=True))
    assert [x for x in rows if x < 100] == list(range(30))
    assert len(rows) < 45


def test_sampling_follows_the_weights():
    inputs = [Dataset.from_tensors(i).repeat() for i in range(4)]
    dataset = Dataset.sample_from_datasets(inputs, [5, 0, 3, 2], seed=1)
    counts = np.bincount(next(iter(dataset.batch(10_000))))
    assert counts[1] == 0
    assert np.allclose(counts, [5000, 0, 3000, 2000], atol=200)


def test_seeded_sampling_repeats_its_choices_unless_told_not_to():
    fixed, fresh = sampled(seed=1), sampled(seed=1, rerandomize_each_iteration=True)
    assert values(fixed) == values(fixed) != values(sampled(seed=2))
    assert values(fresh) != values(fresh)


@pytest.mark.parametrize("initial", [None, [0.9, 0.1]])
def test_rejection_resample_reaches_the_target(initial):
    rows = Dataset.range(20_000).rejection_resample(lambda x: x % 10 == 0, [0.4, 0.6], initial, 0)
    classes, kept = np.array(values(rows)).T
    assert (classes == (kept % 10 == 0)).all() and classes.sum() > 1950
    assert abs(classes.mean() - 0.6) < 0.03


def test_rejection_resample_refuses_a_class_beyond_the_target():
    with pytest.raises(ValueError, match="target_dist, must be at most 1"):
        list(Dataset.range(3).rejection_resample(lambda x: x, [0.5, 0.5]))


def task_mix():
    def task(name):
        signature = hr.TensorSpec((), str), hr.TensorSpec((), np.float32)
        rows = [(f"{name} {i}", i / 4) for i in range(7)]
        return Dataset.from_generator(lambda: iter(rows), output_signature=signature).repeat()

    choices = Dataset.range(3).flat_map(lambda n: Dataset.from_tensors(n).repeat(n + 1)).repeat(10)
    return Dataset.choose_from_datasets(list(map(task, "abc")), choices).batch(4).prefetch(2)


def test_a_mix_of_tasks_resumes_in_a_new_process():
    counts, want = collections.Counter(), []
    for name in "abbccc" * 10:
        want.append((f"{name} {counts[name] % 7}", counts[name] % 7 / 4))
        counts[name] += 1
    with iter(task_mix()) as iterator:
        before, state = values(iterator, 7), saved(iterator)
    code = """
        from support import restored, values
        from ops.test_selecting import task_mix
        print(json.dumps(values(restored(task_mix(), json.loads(sys.argv[1])))))
    """
    after = run_python(code, args=[json.dumps(state)])
    assert [row for batch in before + after for row in zip(*batch, strict=True)] == want


@pytest.mark.parametrize("choice", [-1, 2, 2**40])
def test_a_choice_out_of_range_is_an_error_in_its_place(choice):
    choices = Dataset.from_tensor_slices([0, choice, 1])
    mix = Dataset.choose_from_datasets([stream(2), Dataset.range(5, 7)], choices)
    assert values(mix) == [0, hr.DataError, 5]
