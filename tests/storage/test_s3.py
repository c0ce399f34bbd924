"""Reading from and writing to a real S3 server."""

import gzip
import pickle

import pytest
from support import outcomes, restored, saved
from support.s3_server import serving_s3

import headrace as hr

LUCK = []  # Whether each of the next requests fails.


@pytest.fixture(scope="module")
def options():
    with serving_s3(lambda: LUCK and LUCK.pop()) as options:
        yield options


@pytest.fixture
def s3(options):
    import s3fs

    return s3fs.S3FileSystem(**options, use_listings_cache=False)


@pytest.fixture
def lines(options):
    return lambda names, **more: hr.TextLineDataset(names, storage_options=options | more)


def test_writing_reading_and_resuming(options):
    records = [b"%05d" % n * 200 for n in range(300)]
    for part in range(2):
        with hr.io.TFRecordWriter(f"s3://bin/w/{part}.tfr", storage_options=options) as writer:
            for record in records[150 * part :][:150]:
                writer.write(record)
            writer.flush()
    dataset = hr.TFRecordDataset("s3://bin/w/*.tfr", storage_options=options)
    dataset = pickle.loads(pickle.dumps(dataset))
    iterator = iter(dataset)
    first = outcomes(iterator, 200)
    iterator.save("s3://bin/state.json", storage_options=options)
    again = iter(hr.TFRecordDataset("s3://bin/w/{0..1}.tfr", storage_options=options))
    again.restore("s3://bin/state.json", storage_options=options)
    assert first + list(again) == records
    assert sorted(dataset.global_shuffle(1).batch(300).unbatch()) == records
    assert "dummy" not in f"{dataset!r} {dataset.explain()} {saved(iterator)}"


def test_failures_and_an_outage(s3, lines, request):
    request.addfinalizer(LUCK.clear)
    rows = [f"{n:03}" * 300 for n in range(120)]
    s3.pipe({f"bin/f/{n}": "\n".join(rows[40 * n :][:40]).encode() for n in range(3)})
    LUCK[:] = [False, False, True] * 100
    assert list(lines("s3://bin/f/{0..2}")) == rows
    iterator = iter(lines("s3://bin/f/{0..2}").ignore_errors().with_options(hr.Options(retries=1)))
    LUCK[:] = [True] * 100
    with pytest.raises(hr.TransferError, match="503"):
        next(iterator)
    LUCK.clear()
    assert list(iterator) == rows


def test_an_index_is_stored_beside_its_object(s3, lines, monkeypatch):
    s3.pipe("bin/i/a", b"1\n2\n")
    reader = lines("s3://bin/i/*")._plan
    reader.format.store_index(reader.source.paths[0])
    monkeypatch.delattr(type(reader.format), "find_records")
    assert sorted(lines("s3://bin/i/**/*").global_shuffle(1)) == ["1", "2"]


def test_storage_options_reach_a_dataset_of_paths(s3, options, lines):
    s3.pipe({"bin/d/a": b"1\n", "bin/d/empty": b""})
    listed = hr.Dataset.list_files("s3://bin/d/*", shuffle=False, storage_options=options)
    assert list(listed) == ["s3://bin/d/a", "s3://bin/d/empty"]
    assert list(hr.TextLineDataset(listed.repeat(2))) == ["1", "1"]
    assert list(lines(listed.map(str))) == ["1"]
    contents = listed.map(lambda path: hr.io.read_file(path, storage_options=options))
    assert list(contents) == [b"1\n", b""]


def test_a_folder_and_a_missing_object_are_as_on_disk(s3, lines):
    s3.pipe("bin/folder/a", b"1\n")
    for name, kind in [("folder", IsADirectoryError), ("absent", FileNotFoundError)]:
        (error,) = outcomes(lines(f"s3://bin/{name}"))
        assert error.kind is kind and f"s3://bin/{name}" in error.message


def test_a_glob_sees_the_present_objects(s3, lines):
    s3.pipe("bin/g/a", b"1\n")
    assert list(lines("s3://bin/g/*")) == ["1"]
    s3.pipe({"bin/g/a": b"2\n3\n", "bin/g/b": b"4\n"})
    assert list(lines("s3://bin/g/*")) == ["2", "3", "4"]


def test_an_object_that_is_rewritten_is_noticed(s3, lines):
    s3.pipe("bin/r", b"1\n2\n")
    dataset = lines("s3://bin/r").global_shuffle(1)
    s3.pipe("bin/r", b"3\n4\n")
    assert ["has changed" in error.message for error in outcomes(dataset)] == [True, True]


def test_versions_and_names_with_brackets(s3, lines):
    s3.mkdir("versioned")
    s3.make_bucket_versioned("versioned")
    first = s3.call_s3("put_object", Bucket="versioned", Key="k", Body=b"old")["VersionId"]
    s3.pipe({"versioned/k": b"new", "bin/k[1]": b"odd", "bin/k1": b"matched"})
    assert list(lines([f"s3://versioned/k?versionId={first}", "s3://bin/k[1]"])) == ["old", "odd"]
    assert list(lines("s3://bin/k[0-9]")) == ["matched"]


def test_an_object_with_a_content_encoding(s3, lines):
    text = b"".join(b"%d\n" % n for n in range(10_000))
    s3.pipe_file("bin/encoded", gzip.compress(text), ContentEncoding="gzip")
    assert list(lines("s3://bin/encoded")) == text.decode().split()


def test_a_chain_keeps_local_copies(s3, options, tmp_path):
    s3.pipe({"bin/c/a.txt": b"1\n2\n", "bin/c/b.txt": b"3\n"})
    chained = {"s3": options, "simplecache": {"cache_storage": str(tmp_path)}}
    dataset = hr.TextLineDataset("simplecache::s3://bin/c/*.txt", storage_options=chained)
    iterator = iter(dataset)
    assert next(iterator) == "1"
    assert list(restored(dataset, saved(iterator))) == ["2", "3"]
    s3.rm("bin/c", recursive=True)
    assert list(dataset) == ["1", "2", "3"]
