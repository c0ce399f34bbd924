"""The Hub, GCS and Azure, through their real clients, with requests and bytes counted."""

import gzip
import io
import pickle

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import outcomes, restored, saved
from support.cloud_servers import serving_cloud

import headrace as hr
from headrace._core.formats import stored_index

LINES = [f"{n:04}" * 500 for n in range(1500)]
TEXT = "\n".join(LINES).encode()
SMALL = hr.Options(memory_budget=4 << 20)


@pytest.fixture(params=["hf", "gs", "az"])
def cloud(request):
    with serving_cloud(request.param) as server:
        server.lines = lambda name: hr.TextLineDataset(
            f"{server.root}/{name}", storage_options=server.options
        )
        yield server


def only(*protocols):
    return pytest.mark.parametrize("cloud", protocols, indirect=True)


def test_fifty_files_take_one_listing_and_a_request_each(cloud):
    cloud.put({f"d/{n:02}.txt": b"%020d" % n for n in range(50)} | {"d/empty.txt": b""})
    dataset = pickle.loads(pickle.dumps(cloud.lines("d/*.txt")))
    assert len(cloud.requests) <= 4
    cloud.forget()
    assert list(map(int, dataset)) == list(range(50))
    assert len(cloud.requests) <= 52 and not any("/api/" in path for path in cloud.requests)


def test_reading_in_order_and_resuming(cloud):
    cloud.put({"a b+c.txt": TEXT})
    dataset = cloud.lines("a b+c.txt")
    assert list(dataset) == LINES
    requests, size = cloud.counts
    assert requests <= 8 and size < 1.01 * len(TEXT)
    iterator = iter(dataset)
    outcomes(iterator, 700)
    assert list(restored(dataset, saved(iterator))) == LINES[700:]


def test_rows_by_position_cost_their_own_size(cloud):
    cloud.put({"a.txt": TEXT})
    dataset = cloud.lines("a.txt").global_shuffle(1).take(32).batch(32)
    cloud.forget()
    assert set(next(iter(dataset))) < set(LINES)
    requests, size = cloud.counts
    assert requests <= 34 and size < 4 * 32 * 2000  # Near neighbours are fetched as one.


def test_an_object_that_is_replaced_is_not_spliced(cloud):
    cloud.put({"a.txt": TEXT})
    fsspec.filesystem(cloud.root[:2], **cloud.options).ls(cloud.root)  # This fills a cache.
    by_position = cloud.lines("a.txt").global_shuffle(1).take(1)
    iterator = iter(cloud.lines("a.txt").with_options(SMALL))
    first = next(iterator)
    cloud.put({"a.txt": TEXT[::-1]})
    *rows, last = first, *outcomes(iterator)
    assert rows == LINES[: len(rows)]
    if cloud.root.startswith("hf"):  # It still serves the commit that was opened.
        assert last == LINES[-1]
    else:
        assert last.kind is hr.DataError and "has changed" in last.message
    assert "has changed" in outcomes(by_position)[0].message


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_not_retried(cloud, status):
    cloud.put({"a.txt": b"1"})
    dataset = cloud.lines("a.txt")
    assert list(dataset) == ["1"]
    cloud.forget()
    cloud.fault = lambda _: (status,)
    with pytest.raises(PermissionError, match="refused"):
        list(dataset)
    assert len(cloud.requests) == 1
    with pytest.raises(PermissionError, match="refused"):
        cloud.lines("*.txt")


def test_failures_are_retried_by_our_count_alone(cloud):
    cloud.put({"a.txt": TEXT})
    dataset = cloud.lines("a.txt")
    cloud.fault = lambda _: len(cloud.requests) % 2 and (503,)
    assert list(dataset) == LINES
    cloud.forget()
    cloud.fault = lambda _: (503,)
    with pytest.raises(hr.TransferError, match="503"):
        list(dataset.with_options(hr.Options(retries=2)))
    assert len(cloud.requests) == 3


def test_a_folder_and_a_missing_object_are_as_on_disk(cloud):
    cloud.put({"folder/a.txt": b"1"})
    assert outcomes(cloud.lines("folder"))[0].kind is IsADirectoryError
    assert outcomes(cloud.lines("absent"))[0].kind is FileNotFoundError
    assert outcomes(cloud.lines("absent.txt"))[0].kind is FileNotFoundError


@only("gs")
def test_gcs_is_asked_for_a_generation_and_a_new_label_changes_nothing(cloud):
    cloud.put({"a.txt": TEXT})
    iterator = iter(cloud.lines("a.txt").with_options(SMALL))
    first, cloud.label = next(iterator), 1
    assert [first, *iterator] == LINES
    assert all("generation=1" in path for path in cloud.requests[1:])


@only("gs")
def test_an_object_that_gcs_unpacks(cloud):
    cloud.put({"a.encoded": gzip.compress(TEXT, 1)})
    assert list(cloud.lines("a.encoded")) == LINES


@only("gs", "hf")
def test_an_index_with_the_tag_of_fsspec_still_fits(cloud, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_bytes(data := b"1\n2\n")
    reader = hr.TextLineDataset(tmp_path / "a.txt")._plan
    header, tag = stored_index._header, "blob" if cloud.root.startswith("hf") else "1-0"
    with monkeypatch.context() as patch:
        patch.setattr(stored_index, "_header", lambda file, _: header(file, tag))
        reader.format.store_index(reader.source.paths[0])
    (index,) = tmp_path.glob(".headrace-index/*")
    cloud.put({"a.txt": data, f".headrace-index/{index.name}": index.read_bytes()})
    monkeypatch.delattr(type(reader.format), "find_records")
    assert sorted(cloud.lines("a.txt").global_shuffle(1)) == ["1", "2"]


@only("hf")
@pytest.mark.parametrize("revision", ["", "@refs/convert/parquet", "@refs%2Fconvert%2Fparquet"])
def test_a_data_set_of_the_hub_by_its_name(cloud, revision):
    pq.write_table(pa.table({"n": [1, 2]}), file := io.BytesIO())
    cloud.put({f"default/{split}/0000.parquet": file.getvalue() for split in ("train", "test")})
    pattern = f"{cloud.root}{revision}/default/train/*.parquet"
    dataset = hr.ParquetDataset(pattern, storage_options=cloud.options)
    assert [row["n"] for row in dataset] == [1, 2]


@only("hf")
def test_the_hub_is_asked_again_only_when_its_signature_has_expired(cloud):
    cloud.put({"a.txt": TEXT})
    iterator = iter(cloud.lines("a.txt").with_options(SMALL))
    first = next(iterator)
    assert sum("/resolve/" in path for path in cloud.requests) == 1
    cloud.cdn.key = 1
    cloud.put({"a.txt": b"another text"})
    assert [first, *iterator] == LINES


@only("az")
def test_writing_to_azure(cloud):
    with hr.io.TFRecordWriter("az://bin/a.tfr", storage_options=cloud.options) as writer:
        writer.write(b"1")
    assert list(hr.TFRecordDataset("az://bin/a.tfr", storage_options=cloud.options)) == [b"1"]
