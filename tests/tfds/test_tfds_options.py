"""Decoders, read configs, even splits, episodes and remote folders."""

import json
import shutil
from pathlib import Path

import fsspec
import pytest
from support.recorded import plain
from support.tfds_options import read_all
from support.tfds_samples import unpack

import headrace as hr
from headrace.tfds.decode import PartialDecoding, SkipDecoding


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = unpack(tmp_path_factory.mktemp("tfds"))
    shutil.unpack_archive(Path(__file__).with_name("episodes.zip"), path)
    return path


def test_options_read_what_they_read_in_tfds(folder):
    expected = json.loads((folder / "options.json").read_text())
    for case, found in read_all(hr.tfds, folder, plain).items():
        assert found == expected[case], case


@pytest.mark.parametrize("name", ["many_shards", "in_parquet"])
def test_a_row_keeps_its_id_when_it_is_read_by_position(folder, name):
    config = hr.tfds.ReadConfig(add_tfds_id=True, interleave_block_length=3)
    rows = hr.tfds.load(name, split="train[7:99]", data_dir=folder, read_config=config)
    pairs = rows.map(lambda row: (row["tfds_id"], row["id"]))
    assert len(dict(pairs.as_numpy_iterator())) == 92
    assert sorted(pairs.skip(5).global_shuffle(0)) == sorted(list(pairs)[5:])


def test_flattened_episodes_resume(folder):
    def rewards():
        episodes = hr.tfds.load("episodes", split="train+train", data_dir=folder)
        return iter(episodes.flat_map(lambda row: row["steps"]).map(lambda step: step["reward"]))

    first, second = rewards(), rewards()
    next(first), next(first)
    second.load_state_dict(first.state_dict())
    assert list(second) == list(first) == list(rewards())[2:]


def test_supervised_rows_may_skip_decoding(folder):
    decoders = {"grey": SkipDecoding()}
    rows, info = hr.tfds.load(
        "every_kind", data_dir=folder, as_supervised=True, decoders=decoders, with_info=True
    )
    picture = next(iter(rows["train"]))[0]["picture"]
    assert info.features["grey"].decode_example(picture).shape == (2, 3, 1)


def test_a_remote_folder_gives_the_same_rows(folder, tmp_path):
    url = f"memory://{tmp_path.name}"
    system = fsspec.filesystem("memory")
    system.put(str(folder / "counted"), f"{url}/counted", recursive=True)
    try:
        for name in "counted", "counted/other:1.9.0":
            here, there = (hr.tfds.load(name, split="all", data_dir=d) for d in (folder, url))
            assert plain(list(there)) == plain(list(here))
        with pytest.raises(FileNotFoundError, match=r"which has .*'counted/small:1.9.0'"):
            hr.tfds.load("counted:2.*.*", data_dir=url)
    finally:
        system.rm(url, recursive=True)


@pytest.mark.parametrize(
    ("decoders", "message"),
    [
        ({"picture": SkipDecoding()}, "decoders names 'picture'"),
        ({"image": SkipDecoding}, "decoders must hold SkipDecoding"),
        (PartialDecoding({"label": {"a"}}), "cannot choose"),
    ],
)
def test_decoders_that_do_not_fit_are_refused(folder, decoders, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hr.tfds.load("padded", data_dir=folder, decoders=decoders)
