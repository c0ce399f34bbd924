"""hr.tfds against folders that the real TFDS prepared, and what it read from them."""

import json
import os
import pickle
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.recorded import plain
from support.tfds_samples import RECORDED, unpack

import headrace as hr
from headrace.tfds.shards import _Interleaved


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    return partial(hr.tfds.load, data_dir=unpack(tmp_path_factory.mktemp("tfds")))


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A copy to spoil, as the default folder."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    return unpack(tmp_path)


def ids(dataset):
    return [int(row["id"]) for row in dataset]


@pytest.mark.parametrize("name", RECORDED["ids"])
def test_every_slice_has_the_rows_of_tfds(load, name):
    same = list
    if name == "in_array_record":  # TFDS does not stream it, so it has no order to match.
        pytest.importorskip("array_record")
        same = sorted
    for split, expected in RECORDED["ids"][name].items():
        dataset, info = load(name, split=split, with_info=True)
        rows = ids(dataset)
        assert same(rows) == same(expected), split
        assert len(dataset) == info.splits[split].num_examples == len(expected)
        assert sorted(ids(dataset.global_shuffle(0))) == sorted(expected), split
        # `skip` makes the shuffle read by position in the order of the stream.
        shuffled = hr.Dataset.from_tensor_slices({"id": rows[1:]}).global_shuffle(0)
        assert ids(dataset.skip(1).global_shuffle(0)) == ids(shuffled), split


def test_positions_are_those_of_interleave():
    rng = np.random.default_rng(0)
    for cycle in (1, 2, 3, 16) * 5:
        lengths = rng.choice([1, 15, 16, 17, 32, 48, 70], rng.integers(1, 25))
        firsts = 100 * np.arange(len(lengths))
        runs = hr.Dataset.from_tensor_slices((firsts, firsts + lengths))
        expected = list(runs.interleave(hr.Dataset.range, cycle, 16))
        order = _Interleaved(list(zip(firsts, lengths, strict=True)), cycle, 16)
        assert order.locate(np.arange(len(expected))).tolist() == expected


def test_every_kind_of_feature_has_the_values_of_tfds(load):
    dataset = load("every_kind", split="train")
    for row, expected in zip(dataset, RECORDED["rows"], strict=True):
        assert row.keys() == expected.keys()
        for key in row:
            assert plain(row[key]) == expected[key], key
        assert type(row["text"]) is str and type(row["blob"]) is bytes
    assert dataset.element_spec["image"] == hr.TensorSpec((None, None, 3), np.uint8)
    assert dataset.element_spec["nested"] == hr.RaggedSpec((None, None), np.int32, 1)


def test_supervised_rows_and_batches(load):
    assert plain([*load("every_kind", split="train", as_supervised=True)]) == RECORDED["supervised"]
    assert plain([*load("padded", split="train", batch_size=3)]) == RECORDED["batches"]
    assert plain(load("padded", split="train", batch_size=-1)) == RECORDED["whole"]


def test_a_small_budget_changes_nothing(load):
    dataset = load("every_kind", split="train+train").with_options(
        hr.Options(memory_budget=1 << 16)
    )
    assert plain(list(dataset)) == RECORDED["rows"] * 2


def test_the_info(load):
    info = pickle.loads(pickle.dumps(load("every_kind", with_info=True)[1]))
    features, label = info.features, info.features["label"]
    assert (label.num_classes, label.names) == (3, ["cat", "dog", "émeu"])
    assert (label.int2str(np.int64(1)), label.str2int("émeu")) == ("dog", 2)
    with pytest.raises(ValueError, match="int_value must be from 0 to 2"):
        label.int2str(-1)
    assert features["unnamed"].names == ["0", "1", "2", "3"]
    assert features["objects"]["kind"].names == ["a", "b"]
    assert features["meta"]["a/b"].names == ["p", "q"]
    assert features["mask"].names == ["sky", "sea"]
    assert features["objects"].shape == {"box": (None, 4), "kind": (None,)}
    assert (features["image"].shape, features["image"].dtype) == ((None, None, 3), np.uint8)
    assert (features["video"].shape, features["audio"].sample_rate) == ((None, 2, 2, 3), 8000)
    assert info.supervised_keys == ({"picture": "grey", "both": ("text", "flag")}, "label")
    assert (info.full_name, info.splits.total_num_examples) == ("every_kind/1.0.0", 4)


def test_names_and_forms_of_split(load):
    for name, full_name in {
        "counted": "counted/small/1.10.0",
        "counted:1.9.0": "counted/small/1.9.0",
        "counted/other:1.*.*": "counted/other/1.10.0",
    }.items():
        assert load(name, with_info=True)[1].full_name == full_name
    assert {key: len(rows) for key, rows in load("counted").items()} == {"train": 5, "test": 25}
    first, second = load("counted", split=["train[:2]", {"a": ("test",)}])
    assert (len(first), len(second["a"][0])) == (2, 25)


def test_shuffled_files_resume_and_are_read_by_position(load):
    dataset = load("many_shards", split="train", shuffle_files=True)
    first, second = ids(dataset), ids(dataset)
    assert first != second and sorted(first) == sorted(second) == list(range(583))
    assert sorted(ids(dataset.take(583).global_shuffle(0))) == sorted(first)
    iterator, again = iter(dataset), iter(load("many_shards", split="train", shuffle_files=True))
    for _ in range(300):
        next(iterator)
    again.load_state_dict(iterator.state_dict())
    assert ids(again) == ids(iterator)
    with pytest.raises(hr.CheckpointError):
        iter(load("many_shards", split="test")).load_state_dict(iterator.state_dict())


@pytest.mark.parametrize("shuffle_files", [False, True])
def test_partitions_divide_the_rows(load, shuffle_files):
    rows = load("many_shards", split="train[3:579]", shuffle_files=shuffle_files, seed=0)
    batches = rows.repeat().batch(8)
    ranks = [batches.shard_batches(2, rank, partitions=4).take(72) for rank in range(2)]
    seen = np.concatenate([batch["id"] for rank in ranks for batch in rank])
    assert sorted(seen) == sorted(ids(rows))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "val"}, r"split names 'val', but there are only \['train', 'test'\]"),
        ({"split": "train[:6]"}, "reaches past the 5 rows"),
        ({"split": "train[:101%]"}, "reaches past"),
        ({"split": "train[3:1]"}, "has no rows"),
        *(({"split": f"train{end}"}, "cannot be") for end in ("[3]", "[:]", "[:1.5]", "+", "[]")),
        ({"as_supervised": True}, "has none; leave it out"),
        ({"batch_size": 0}, "batch_size must be"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(load, arguments, message):
    with pytest.raises(ValueError, match=message):
        load("counted", **arguments)


def test_a_missing_dataset_says_what_is_there_and_how_to_prepare_it(own):
    with pytest.raises(FileNotFoundError, match="headrace tfds prepare mnist"):
        hr.tfds.load("mnist")
    with pytest.raises(FileNotFoundError, match=r"which has .*'counted/small:1.9.0'"):
        hr.tfds.load("counted:2.0.0")
    next(own.glob("in_order/*/*train*00001-of*")).unlink()
    with pytest.raises(FileNotFoundError, match="00001-of-00003 is missing"):
        hr.tfds.load("in_order")


def rewrite(own, name, change):
    (file,) = own.glob(f"{name}/*/*train*00000-of*")
    records = change(list(hr.TFRecordDataset(file)))
    with hr.io.TFRecordWriter(file) as writer:
        for record in records:
            writer.write(record)
    return hr.tfds.load(name, split="train")


@pytest.mark.parametrize("change", [lambda rows: rows[1:], lambda rows: rows * 2])
def test_a_file_with_another_number_of_rows_cannot_be_ignored(own, change):
    dataset = rewrite(own, "in_order", change)
    with pytest.raises(hr.DataError, match=r"00000-of-00003 has .* lists 43"):
        list(dataset.ignore_errors())
    with pytest.raises(ValueError, match=r"00000-of-00003 has .* lists 43"):
        dataset.global_shuffle(0)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (b"\xff", "no Example"),
        (hr.io.serialize_example({"label": 0.5}), "no Example with the dtypes"),
        (hr.io.serialize_example({"image": b"abc"}), "'image' cannot be decoded: data is no JPEG"),
    ],
)
def test_a_bad_record_is_one_bad_row(own, record, message):
    dataset = rewrite(own, "padded", lambda rows: [rows[0], record, *rows[2:]])
    sliced = hr.tfds.load("padded", split="train[3:]+train[1:]")
    for rows in dataset, sliced, sliced.global_shuffle(0):
        with pytest.raises(hr.DataError, match=f"(?s){message}.*2nd record of .*00000-of-00001"):
            list(rows)
    with pytest.warns(UserWarning, match="dropped 1 of 4"):
        assert len(list(dataset.ignore_errors())) == 3


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("dataset_info.json", "{", "dataset_info.json is not as TFDS writes it"),
        ("dataset_info.json", "[]", "dataset_info.json is not as TFDS writes it"),
        ("features.json", json.dumps({"type": "A", "content": {}}), "from an old TFDS"),
        ("features.json", json.dumps({"pythonClassName": "Own"}), "cannot decode .* is Own"),
        ("label.labels.txt", "cat\n", "has 1 names, but features.json has 3"),
    ],
)
def test_a_bad_description_names_its_file(own, file, content, message):
    (own / "padded/1.0.0" / file).write_text(content)
    with pytest.raises(hr.DataError, match=message):
        hr.tfds.load("padded")


def test_the_example_learns_without_tensorflow(tmp_path):
    for module in "tensorflow", "tensorflow_datasets":
        (tmp_path / f"{module}.py").write_text(f"raise ModuleNotFoundError(name={module!r})")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "PYTHONPATH": path}
    command = [sys.executable, Path(__file__).parents[2] / "examples" / "keras_tfds.py"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"Test accuracy ([\d.]+)%", result.stdout)[1]) > 90
