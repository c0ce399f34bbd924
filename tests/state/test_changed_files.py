"""The record of files, where a rank has many partitions."""

import pytest
from support import restored, saved, values

import headrace as hr
from headrace import Dataset
from headrace._core.formats import stamped


def test_each_of_many_partitions_notices_a_file_that_it_reads_again(tmp_path):
    paths = [tmp_path / f"{number:03}.txt" for number in range(64 * 4)]
    for number, path in enumerate(paths):
        path.write_text(f"{number}\n{number}\n")

    def build(ranks=1):
        lines = Dataset.from_tensor_slices(list(map(str, paths))).flat_map(hr.TextLineDataset)
        return lines.shuffle(5, seed=0).repeat().batch(64).shard_batches(ranks, 0, partitions=64)

    with iter(build()) as iterator:
        values(iterator, 1)
        state, rest = saved(iterator), values(iterator, 2)
    assert values(restored(build(), state), 2) == rest
    refused = 0
    for path in paths[::8]:
        text = path.read_text()
        path.write_text(text.replace("\n", "x\n"))
        try:
            first = values(restored(build(), state), 1)
        except hr.CheckpointError as error:
            assert f"{path} has changed" in str(error)
            refused += 1
        else:  # The restore did not read it, so the buffers hold none of its rows.
            assert "x" not in str(first)
        path.write_text(text)
    assert refused >= 16


def test_indexed_files_are_stamped_once_for_all_partitions(tmp_path, monkeypatch):
    for number in range(20):
        (tmp_path / f"{number}.txt").write_text("a\nb\nc\nd\n")
    rows = hr.TextLineDataset(sorted(tmp_path.iterdir())).global_shuffle(seed=0)
    calls, stamp = [], stamped._stamp_of_indexed
    monkeypatch.setattr(stamped, "_stamp_of_indexed", lambda f: calls.append(f) or stamp(f))
    values(iter(rows.repeat().batch(16).shard_batches(1, 0, partitions=16)), 20)
    assert len(calls) == 1


GOING_BACK = {
    "shuffle": lambda rows: rows.shuffle(100, seed=0),
    "prefetched": lambda rows: rows.prefetch(2).shuffle(100, seed=0).prefetch(1),
    "window": lambda rows: rows.window(100, 1).flat_map(lambda window: window.take(1)),
}


@pytest.mark.parametrize("name", GOING_BACK)
def test_a_changed_file_that_a_restore_reads_again_is_refused(tmp_path, name):
    paths = [tmp_path / f"{n}.txt" for n in range(8)]
    for path in paths:
        path.write_text("old\n" * 30)
    dataset = GOING_BACK[name](Dataset.from_tensor_slices(paths).flat_map(hr.TextLineDataset))
    with iter(dataset) as iterator:
        values(iterator, 5)
        state = iterator.state_dict()
    with iter(dataset) as iterator:
        iterator.load_state_dict(state)
        assert iterator.state_dict() == state
    paths[2].write_text("new\n" * 30)
    with pytest.raises(hr.CheckpointError, match=r"2\.txt has changed"):
        iter(dataset).load_state_dict(state)


@pytest.mark.parametrize(
    "read",
    [
        lambda names: hr.TextLineDataset(names).global_shuffle(0),
        lambda names: hr.TextLineDataset(names).block_shuffle(2, 2, seed=0),
        lambda names: names.flat_map(lambda path: hr.TextLineDataset(path).global_shuffle(0)),
        lambda names: hr.TokenDataset(names, 2, dtype="uint16").shuffle(99, seed=0),
    ],
)
def test_a_grown_file_that_is_read_by_position_is_refused(tmp_path, read):
    path = tmp_path / "rows"
    path.write_text("old\n" * 9)
    names = Dataset.from_tensor_slices([path])
    with iter(read(names)) as iterator:
        next(iterator)
        state = iterator.state_dict()
    iter(read(names)).load_state_dict(state)
    path.write_text("old\n" * 10)
    with pytest.raises(hr.CheckpointError, match="has changed"):
        iter(read(names)).load_state_dict(state)


def test_a_file_that_a_restore_does_not_read_may_change(tmp_path):
    paths = [tmp_path / name for name in "ab"]
    for path in paths:
        path.write_text("old\n" * 2)
    dataset = Dataset.from_tensor_slices(paths).flat_map(hr.TextLineDataset).repeat(2)
    with iter(dataset) as iterator:
        values(iterator, 3)
        paths[0].write_text("new\n")
        iterator.load_state_dict(iterator.state_dict())
        assert list(iterator) == ["old", "new", "old", "old"]
