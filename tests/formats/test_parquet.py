"""ParquetDataset. The conversion of types and nulls is tested with from_arrow."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Failure, block_rows, outcomes, restored, run_python, saved, values
from support.file_server import serving

import headrace as hr
from headrace._core.formats.parquet.file import ParquetFile
from headrace._core.formats.protocol import Indexes
from headrace._core.run.context import Context


def write(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def numbered(path, start, stop, **options):
    ids = range(start, stop)
    columns = {"id": ids, "word": [f"w{n}" for n in ids], "list": [[n] * (n % 3) for n in ids]}
    return write(path, columns, **options)


def row(n):
    return {"id": n, "word": f"w{n}", "list": [n] * (n % 3)}


def spoil(path, group):
    chunk = pq.read_metadata(path).row_group(group).column(0)
    end = (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size
    data = bytearray(path.read_bytes())
    data[end - 1] ^= 0xFF
    path.write_bytes(data)


def test_files_patterns_and_columns(tmp_path):
    paths = [
        numbered(tmp_path / f"{n}.parquet", 5 * n, 5 * n + 5, row_group_size=2) for n in (0, 1)
    ]
    pq.write_table(pq.read_table(paths[0])[:0], tmp_path / "2.parquet")
    pattern = tmp_path / "*.parquet"
    assert values(hr.ParquetDataset(pattern)) == list(map(row, range(10)))
    names = hr.Dataset.list_files(pattern, shuffle=False)
    assert values(hr.ParquetDataset(names, ["id"])) == [{"id": n} for n in range(10)]
    mixed = hr.ParquetDataset(paths, num_parallel_reads=2)
    assert values(mixed) == list(map(row, [0, 5, 1, 6, 2, 7, 3, 8, 4, 9]))
    batch = next(iter(hr.ParquetDataset(paths).batch(10)))
    assert isinstance(batch["list"], hr.Ragged) and batch["id"].dtype == np.int64


def test_column_order_encoding_and_untyped_nulls_may_differ(tmp_path):
    paths = [
        write(tmp_path / "a", {"n": [1], "s": ["x"], "l": [[1]]}),
        write(tmp_path / "b", {"l": [[2]], "s": pa.array(["y"]).dictionary_encode(), "n": [2]}),
        write(tmp_path / "c", {"n": [None], "s": [None], "l": [None]}),
    ]
    dataset = hr.ParquetDataset(paths, column_defaults={"n": -1, "s": "?", "l": 0})
    assert [list(found.values()) for found in values(dataset)] == [
        [1, "x", [1]],
        [2, "y", [2]],
        [-1, "?", []],
    ]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"m": [2]}, "lacks the column 'n'"),
        ({"n": [2], "m": [2]}, "has the column 'm'"),
        ({"n": [2.5]}, "'n' as double"),
    ],
)
def test_other_schemas_fail_in_their_place(tmp_path, other, words):
    good, odd = write(tmp_path / "good", {"n": [1]}), write(tmp_path / "odd", other)
    before, failure, after = outcomes(hr.ParquetDataset([good, odd, good]))
    assert before == after == {"n": 1}
    assert failure.kind is hr.DataError and str(odd) in failure.message and words in failure.message


@pytest.mark.parametrize("length", [0, 3, 100, -1])
def test_a_cut_file(tmp_path, length):
    good, cut = numbered(tmp_path / "good", 0, 2), tmp_path / "cut"
    cut.write_bytes(good.read_bytes()[:length])
    assert values(hr.ParquetDataset([cut, good])) == [hr.DataError, row(0), row(1)]
    with pytest.raises(hr.DataError, match="cut is not a whole Parquet file"):
        hr.ParquetDataset(cut)


@pytest.mark.parametrize("rows", [1, None])
def test_damage_costs_one_row_group_and_resume_is_exact(tmp_path, rows):
    path = numbered(tmp_path / "t", 0, 9, row_group_size=3, write_page_checksum=True)
    spoil(path, 1)
    expected = [*map(row, range(3)), hr.DataError, *map(row, range(6, 9))] * 2
    with block_rows(rows):
        dataset = hr.ParquetDataset([path, path])
        assert f"{path}, row group 1: its last 3 of 3 rows" in outcomes(dataset)[3].message
        for position in range(len(expected) + 1):
            iterator = iter(dataset)
            assert values(iterator, position) == expected[:position]
            assert values(restored(dataset, saved(iterator))) == expected[position:]


def test_any_changed_byte_gives_rows_or_data_errors(tmp_path):
    good, bad = numbered(tmp_path / "good", 0, 20, store_schema=False), tmp_path / "bad"
    data, kinds = good.read_bytes(), set()
    for at in range(0, len(data), 5):
        bad.write_bytes(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :])
        dataset = hr.ParquetDataset([good, bad], column_defaults={"id": 0, "word": "", "list": 0})
        kinds |= {found.kind for found in outcomes(dataset) if isinstance(found, Failure)}
    assert kinds == {hr.DataError}


@pytest.fixture
def decoded_groups(monkeypatch):
    groups, batches = [], ParquetFile.batches

    def spy(file, group, converter):
        groups.append(group)
        return batches(file, group, converter)

    monkeypatch.setattr(ParquetFile, "batches", spy)
    return groups


def test_resume_reads_only_its_row_group(tmp_path, decoded_groups):
    dataset = hr.ParquetDataset(numbered(tmp_path / "t", 0, 1000, row_group_size=100)).batch(10)
    iterator = iter(dataset)
    outcomes(iterator, 95)
    decoded_groups.clear()
    assert next(restored(dataset, saved(iterator)))["id"][0] == 950
    assert decoded_groups == [9]


@pytest.mark.parametrize("repeated", [False, True])
def test_one_large_row_group_streams(tmp_path, repeated):
    cells = [
        b"x" * 10_000 if repeated else np.random.default_rng(n).bytes(10_000) for n in range(6000)
    ]
    path = write(tmp_path / "t", {"x": cells}, write_batch_size=64)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in hr.ParquetDataset(path).batch(100)]
    assert len(held) == 60 and max(held) < 20e6


@pytest.mark.parametrize("kind", ["ranges", "no-ranges"])
def test_resuming_a_remote_file(tmp_path, kind):
    data = numbered(tmp_path / "t", 0, 30, row_group_size=10).read_bytes()
    with serving({"t": data}, kind) as server:
        dataset = hr.ParquetDataset(f"{server.url}/t")
        iterator = iter(dataset)
        assert values(iterator, 15) == list(map(row, range(15)))
        assert values(restored(dataset, saved(iterator))) == list(map(row, range(15, 30)))


def test_by_position_each_lost_row_is_an_error(tmp_path):
    path = numbered(tmp_path / "t", 0, 9, row_group_size=3, write_page_checksum=True)
    spoil(path, 1)
    junk = tmp_path / "junk"
    junk.write_bytes(b"junk")
    dataset = hr.ParquetDataset([path, junk]).global_shuffle(1)
    in_order = [*map(row, range(3)), *[hr.DataError] * 3, *map(row, range(6, 9)), hr.DataError]
    assert values(dataset) == [in_order[n] for n in hr.Dataset.range(10).global_shuffle(1)]


def test_by_position_a_file_that_changed_is_noticed(tmp_path):
    dataset = hr.ParquetDataset(numbered(tmp_path / "t", 0, 4)).global_shuffle(1)
    numbered(tmp_path / "t", 0, 3)
    assert ["has changed" in error.message for error in outcomes(dataset)] == [True] * 4


@pytest.mark.parametrize(
    ("budget", "expected"),
    [(10**8, [0, 2, 1]), (4 * 170_000, [0, 2, 1, 2]), (100_000, [0, 2, 0, 1, 0, 2])],
)
def test_by_position_groups_stay_decoded_within_the_budget(
    tmp_path, decoded_groups, budget, expected
):
    path = str(write(tmp_path / "t", {"n": np.arange(40_000)}, row_group_size=10_000))
    format, context = (
        hr.ParquetDataset(path)._plan.format,
        Context.start(hr.Options(memory_budget=budget), {}),
    )
    with contextlib.closing(format.open_rows(context, Indexes([format.index(path)]))) as rows:
        for positions in [20_005, 7], [8], [10_001], [9], [20_000]:
            assert rows.gather(np.array(positions)).stacked()["n"].tolist() == positions
            assert context.budget.used <= budget // 4
    assert decoded_groups == expected and context.budget.used == 0


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(FileNotFoundError):
        hr.ParquetDataset(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="holds no data file"):
        hr.ParquetDataset(tmp_path)


def test_lost_rows_are_reported_even_if_their_error_is_skipped(tmp_path):
    path = numbered(tmp_path / "t", 0, 6, row_group_size=3, write_page_checksum=True)
    good, junk = numbered(tmp_path / "good", 0, 3), tmp_path / "junk"
    spoil(path, 1)
    junk.write_bytes(b"junk")
    for files in (path, [good, junk]):
        assert values(hr.ParquetDataset(files).shard(2, 0)) == [row(0), row(2), hr.DataError]


FLIPPING = """
import contextlib, pathlib
import headrace as hr
from headrace._core.formats.parquet.file import ParquetFile
from headrace._core.formats.parquet.reader import Parquet

whole, path = pathlib.Path("whole.parquet").read_bytes(), pathlib.Path("flipped.parquet")
format, undescribed = Parquet.from_flags("whole.parquet", {}), 0
for at in range(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole) - 8):
    path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
    format.divide(str(path), 2)
    with contextlib.suppress(hr.DataError), contextlib.closing(ParquetFile(str(path))) as file:
        undescribed += format.describe(str(path)).facts["compression"] == "unknown"
        for group in range(file.metadata.num_row_groups):
            file.ranges(group, format.model.converter())
print(undescribed)
"""


def test_no_damaged_byte_of_a_footer_ends_the_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbered(tmp_path / "whole.parquet", 0, 8, row_group_size=4, store_schema=False)
    assert run_python(FLIPPING) > 0
