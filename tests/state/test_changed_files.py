"""The record of files, where a rank has many partitions."""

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
