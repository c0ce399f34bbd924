"""pack, batch_by_tokens and the options of padding."""

import json

import numpy as np
import pytest
from support import RowError, block_rows, outcomes, restored, saved, values

import headrace as hr
from headrace import Dataset

METHODS = ["concat", "best_fit"]


def ragged(lengths):
    """The tokens count from 1, so that each is known by its value."""
    offsets = np.cumsum([0, *lengths])
    tokens = np.arange(1, offsets[-1] + 1, dtype=np.int32)
    return Dataset.from_tensor_slices(hr.Ragged(tokens, offsets))


def given(*elements):
    return Dataset.range(len(elements)).map(lambda n: elements[n])


def segments(rows):
    for row in rows:
        ids = row["segment_ids"]
        filled = np.count_nonzero(ids)
        assert ids[0] == 1 and set(np.diff(ids[:filled])) <= {0, 1}
        assert not any(row[key][filled:].any() for key in row)
        for number in range(1, ids.max() + 1):
            segment = row["input_ids"][ids == number].tolist()
            assert row["position_ids"][ids == number].tolist() == list(range(len(segment)))
            yield segment


def test_concat_joins_and_cuts():
    documents = given(*({"ids": ids, "labels": ids} for ids in ([], [1, 2, 3], [4, 5, 6], [7])))
    packed = documents.pack(4, padding_values={"labels": -100})
    assert values(packed) == [
        {"ids": [1, 2, 3, 4], "labels": [1, 2, 3, 4]}
        | {"segment_ids": [1, 1, 1, 2], "position_ids": [0, 1, 2, 0]},
        {"ids": [5, 6, 7, 0], "labels": [5, 6, 7, -100]}
        | {"segment_ids": [1, 1, 2, 0], "position_ids": [0, 1, 0, 0]},
    ]
    assert packed.element_spec["ids"] == hr.TensorSpec([4], np.int32)


def test_best_fit_keeps_its_order():
    """States hold positions in this order."""
    rows = ragged([2, 5, 3, 8, 1, 4]).pack(6, method="best_fit")
    assert [row["input_ids"] for row in values(rows)] == [
        [1, 2, 20, 21, 22, 23],
        [3, 4, 5, 6, 7, 19],
        [8, 9, 10, 17, 18, 0],
        [11, 12, 13, 14, 15, 16],
    ]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(12))
def test_every_token_comes_once_and_restores_anywhere(method, seed):
    random = np.random.default_rng(seed)
    length, buffer_size = map(int, random.integers(1, 14, 2))
    lengths = random.geometric(1 / random.integers(1, 12), 40) - 1
    source = ragged(lengths)
    options = {"method": method, "buffer_size": buffer_size}
    packed = source.pack(length, **options)
    found = list(segments(packed))
    tokens = [token for segment in found for token in segment]
    assert (tokens if method == "concat" else sorted(tokens)) == list(range(1, lengths.sum() + 1))
    if method == "best_fit":
        pieces = [d[at : at + length] for d in values(source) for at in range(0, len(d), length)]
        assert sorted(found) == pieces
    want = values(packed)
    with block_rows(3):
        assert values(source.map(lambda tokens: tokens).pack(length, **options)) == want
        iterator = iter(packed)
        states = [saved(iterator), *(saved(iterator) for _ in iterator)]
    for position in range(0, len(states), 5):
        assert values(restored(packed, states[position])) == want[position:]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("too_long", ["truncate", "drop"])
@pytest.mark.parametrize("seed", range(3))
def test_too_long_is_as_if_the_documents_had_been_cut_or_left_out(method, too_long, seed):
    source = ragged(np.random.default_rng(seed).geometric(1 / 6, 40) - 1)
    options = {"method": method, "buffer_size": 7}
    fitting = [d[:6] for d in source if too_long == "truncate" or len(d) <= 6]
    want = values(given(*fitting).pack(6, **options))
    packed = source.pack(6, too_long=too_long, **options)
    assert values(packed) == want
    with block_rows(3):
        iterator = iter(packed)
        states = [saved(iterator), *(saved(iterator) for _ in iterator)]
    for position in range(0, len(states), 3):
        assert values(restored(packed, states[position])) == want[position:]
    with pytest.raises(hr.CheckpointError):
        restored(source.pack(6, **options), states[1])


def test_too_long_can_drop_everything_and_takes_three_words():
    assert values(ragged([3, 4]).pack(2, too_long="drop")) == []
    with pytest.raises(ValueError, match="too_long must be 'split', 'truncate' or 'drop'"):
        ragged([3]).pack(2, too_long="cut")


@pytest.mark.parametrize("form", ["columns", "arrays", "lists"])
def test_a_tokenizers_mask_is_left_out_and_a_padded_document_is_refused(form):
    ids, mask = np.arange(1, 13, dtype=np.int32).reshape(6, 2), np.ones((6, 2), np.int32)
    mask[4, 1] = 0
    documents = Dataset.from_tensor_slices({"input_ids": ids, "attention_mask": mask})
    if form != "columns":
        convert = np.array if form == "arrays" else np.ndarray.tolist
        documents = given(*({key: convert(row[key]) for key in row} for row in documents))
    packed = documents.pack(4, padding_values={"attention_mask": 0})
    with block_rows(2):
        *rows, error, last = outcomes(packed)
    assert [row["input_ids"].tolist() for row in (*rows, last)] == [
        [1, 2, 3, 4],
        [5, 6, 7, 8],
        [11, 12, 0, 0],
    ]
    assert last.keys() == packed.element_spec.keys() == {"input_ids", "segment_ids", "position_ids"}
    assert error.kind is hr.DataError and "tokenise without padding" in error.message


@pytest.mark.parametrize(("length", "median"), [(2048, 500), (2048, 40), (8192, 100), (512, 150)])
def test_best_fit_fills_its_rows(length, median):
    lengths = np.random.default_rng(0).lognormal(np.log(median), 0.9, 10_000).astype(int)
    rows = sum(1 for _ in ragged(lengths).pack(length, method="best_fit"))
    assert lengths.sum() / (rows * length) >= 0.98


@pytest.mark.parametrize(
    "build",
    [
        lambda d: d.pack(64),
        lambda d: d.pack(64, method="best_fit", buffer_size=50),
        lambda d: d.batch_by_tokens(64, buffer_size=50),
    ],
)
def test_restoring_late_costs_no_more_and_the_state_holds_no_tokens(build):
    calls = []

    def document(n):
        calls.append(n)
        return np.full(10 + n % 37, 987654)

    dataset = build(Dataset.range(10**9).map(document))
    with iter(dataset) as iterator:
        for steps in (20, 2000):
            outcomes(iterator, steps)
            state, want = saved(iterator), values(iterator, 1)
            calls.clear()
            assert values(restored(dataset, state), 1) == want
            assert len(calls) <= 150
            assert "987654" not in json.dumps(state["snapshot"]) and len(json.dumps(state)) < 1000


@pytest.mark.parametrize("rows", [1, 2, None])
def test_an_error_keeps_its_place_and_costs_no_token(rows):
    def document(n):
        if n in (1, 4):
            raise RowError
        return np.full(3, n)

    with block_rows(rows):
        got = values(Dataset.range(6).map(document).pack(4).map(lambda row: row["input_ids"]))
    assert got == [RowError, [0, 0, 0, 2], [2, 2, 3, 3], RowError, [3, 5, 5, 5]]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"a": [1], "b": [1, 2]}, "equally long"),
        ({"a": [1]}, "keys of the first document"),
        ({"a": [1], "b": "text"}, "'b' is 'text'; tokenise"),
        ({"a": [1], "b": [0.5]}, "keeps 'b' as in the first document, int32"),
        ({"a": [1], "b": [2**40]}, "cannot hold these, int64"),
        ({"a": [1], "b": [[1, 2]]}, "of shape (2,)"),
        ({"a": [1], "position_ids": [0]}, "adds the key 'position_ids' itself"),
        ([1, 2], "a list that map returns counts as a tuple"),
    ],
)
def test_a_bad_document_is_one_error(bad, message):
    narrow = {"b": np.array([4], np.uint16), "a": np.array([2], np.int64)}
    error, row = outcomes(given({"a": [1], "b": [3]}, bad, narrow).pack(2))
    assert error.kind is hr.DataError and message in error.message
    assert row["a"].tolist() == [1, 2] and row["b"].tolist() == [3, 4]
    assert row["a"].dtype == row["b"].dtype == np.int32


def test_tokens_may_have_axes():
    frames = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    rows = list(Dataset.from_tensor_slices({"x": frames}).pack(4, padding_values=-1))
    assert np.concatenate([row["x"] for row in rows]).ravel().tolist() == [*range(12), *[-1] * 4]


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(ValueError, match="padding_values names 'label'"):
        ragged([1]).pack(2, padding_values={"label": 1})
    with pytest.raises(ValueError, match="does not fit int32"):
        ragged([1]).pack(2, padding_values=0.5)
    with pytest.raises(ValueError, match="'input_ids' is int64"):
        Dataset.range(3).pack(2)
    with pytest.raises(hr.MemoryBudgetError, match="smaller length"):
        list(ragged([1]).pack(10**7).with_options(hr.Options(memory_budget=10**6)))


@pytest.mark.parametrize("multiple", [1, 8])
def test_batches_by_tokens_hold_every_row_and_little_padding(multiple):
    lengths = np.random.default_rng(0).integers(1, 200, 3000)
    batches = list(ragged(lengths).batch_by_tokens(1024, pad_to_multiple_of=multiple))
    assert all(b.size <= 1024 and b.shape[1] % multiple == 0 for b in batches)
    rows = sorted(row[row > 0].tolist() for batch in batches for row in batch)
    assert rows == values(ragged(lengths))
    assert lengths.sum() > 0.95 * sum(batch.size for batch in batches)
    assert lengths.sum() > 0.85 * 1024 * len(batches)


def test_a_row_above_max_tokens_is_one_error():
    error, batch = outcomes(ragged([2, 5, 1]).batch_by_tokens(4))
    assert "5 tokens" in error.message and batch.tolist() == [[1, 2], [8, 0]]


def test_padding_side_multiple_and_values_for_some_keys():
    rows = given({"ids": [1], "labels": [5], "n": 1}, {"ids": [2, 3, 4], "labels": [6, 7], "n": 2})
    options = {"padding_values": {"labels": -100}, "padding_side": "left", "pad_to_multiple_of": 4}
    want = {
        "ids": [[0, 0, 0, 1], [0, 2, 3, 4]],
        "labels": [[-100, -100, -100, 5], [-100, -100, 6, 7]],
        "n": [1, 2],
    }
    assert values(rows.padded_batch(2, **options)) == [want]
    assert values(rows.batch_by_tokens(8, **options)) == [want]
    with pytest.raises(hr.DataError, match="padding_values must nest like"):
        list(rows.padded_batch(2, padding_values={"label": -100}))


def test_a_fixed_size_is_not_rounded():
    rows = Dataset.from_tensor_slices(np.ones((2, 3))).padded_batch(2, pad_to_multiple_of=4)
    assert next(iter(rows)).shape == (2, 3) and rows.element_spec.shape == (None, 3)


@pytest.mark.parametrize("lists", [([], [1, 2]), ([1, 2], [])])
def test_an_empty_list_has_no_say_in_the_dtype(lists):
    rows = given(*({"ids": ids} for ids in lists))
    for dataset in (rows.padded_batch(2), rows.batch_by_tokens(9), rows.pack(2)):
        assert next(iter(dataset))["ids"].dtype == np.int32


def test_lists_from_json_are_padded_and_packed(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"ids": []}\n{"ids": [1, 2]}\n{"ids": [3]}\n')
    rows = hr.JsonLinesDataset(path)
    for dataset in (rows.padded_batch(3), rows.batch_by_tokens(9)):
        (batch,) = dataset
        assert batch["ids"].tolist() == [[0, 0], [1, 2], [3, 0]] and batch["ids"].dtype.kind == "i"
    assert next(iter(rows.pack(3)))["ids"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("method", METHODS)
def test_ranks_pack_their_own_partitions(tmp_path, method):
    lines = (json.dumps({"input_ids": [n] * (1 + n % 9)}) for n in range(400))
    (path := tmp_path / "a.jsonl").write_text("\n".join(lines))
    batches = hr.JsonLinesDataset(path).repeat().pack(16, method=method, buffer_size=20).batch(4)

    def steps(ranks):
        shards = [batches.shard_batches(ranks, rank, partitions=4) for rank in range(ranks)]
        tokens = [[batch["input_ids"] for batch in outcomes(shard, 40)] for shard in shards]
        return np.concatenate(tokens, axis=1)

    assert np.array_equal(steps(1), steps(4)) and len(np.unique(steps(2))) == 400


def test_functions_run_ahead_by_a_small_part_and_in_blocks():
    calls = []

    def document(n):
        calls.append(n)
        return np.full(8, n)

    with iter(Dataset.range(10**6).map(document).pack(8)) as iterator:
        totals = [(next(iterator), len(calls))[1] for _ in range(2000)]
    assert all(total <= used + min(64, 1 + used // 8) for used, total in enumerate(totals, 1))
    assert len(set(totals)) < 100


@pytest.mark.parametrize(
    "join", [lambda rows: rows.pack(4), lambda rows: rows.batch_by_tokens(4)], ids=["pack", "batch"]
)
def test_a_tokenizers_batch_of_one_is_refused(join):
    with pytest.raises(hr.DataError, match=r"first axis, which is 1 in every row .* take \[0\]"):
        list(join(Dataset.range(6).map(lambda n: {"input_ids": np.ones((1, 5), int)})))


def test_batches_of_one_that_differ_name_the_cause():
    with pytest.raises(hr.DataError, match=r"take \[0\] of a tokenizer's batch of one"):
        list(Dataset.range(2, 6).map(lambda n: np.ones((1, n), int)).pack(4))


def test_a_misspelt_key_in_padding_values_is_named():
    rows = Dataset.range(4).map(lambda n: {"labels": np.arange(n)})
    with pytest.raises(hr.DataError, match=r"have \['labels'\], but it names 'label'"):
        list(rows.batch_by_tokens(16, padding_values={"label": -100}))
