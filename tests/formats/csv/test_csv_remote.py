"""Remote paths, through fsspec and an HTTP server on the loopback interface."""

import gzip

import pytest
from support import restored, saved, values
from support.csv_files import in_order, table
from support.file_server import serving

import headrace as hr

ROWS = 70_000  # More than one of fsspec's 5 MiB blocks.
TEXT = b"n,s\n" + b"".join(b"%d,%s\n" % (n, b"x" * 100) for n in range(ROWS))
FILES = {
    "big.csv": TEXT,
    "big.csv.gz": gzip.compress(TEXT, 1),
    "small.csv": b"a;b\n1;0,5\n",
    "dropped.csv": TEXT,
}


@pytest.fixture(scope="module", params=["ranges", "no-ranges", "no-size"])
def server(request):
    with serving(FILES, request.param, {"dropped.csv": 1000}) as server:
        yield server


def test_a_url_with_a_query(server):
    assert values(in_order(f"{server.url}/small.csv?key=[1]")) == [{"a": [1], "b": [0.5]}]


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz"])
def test_reading_and_resuming(server, name):
    def build():
        return in_order(f"{server.url}/{name}", 1000, select_columns=["n"])

    iterator = iter(build())
    first, state, rest = values(iterator, 62), saved(iterator), values(iterator)
    assert [n for batch in first + rest for n in batch["n"]] == list(range(ROWS))
    assert values(restored(build(), state)) == rest


def test_a_missing_file_is_named(server):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        table(f"{server.url}/absent.csv")


def test_a_dropped_connection_is_an_error_that_names_the_file(server):
    if server.kind == "no-size":
        pytest.skip("without a length, HTTP cannot tell a dropped connection from the end")
    with pytest.raises(hr.TransferError, match=r"dropped\.csv"):
        list(hr.CsvDataset(f"{server.url}/dropped.csv", [0, ""], header=True))
