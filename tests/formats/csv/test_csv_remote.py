"""Remote paths, through fsspec and an HTTP server on the loopback interface."""

import contextlib
import gzip
import http.server
import re
import threading

import pytest
from support import outcomes, restored, saved, values
from support.csv_files import in_order, table

import headrace as hr

ROWS = 70_000  # More than one of fsspec's 5 MiB blocks.
TEXT = b"n,s\n" + b"".join(b"%d,%s\n" % (n, b"x" * 100) for n in range(ROWS))
FILES = {
    "/big.csv": TEXT,
    "/big.csv.gz": gzip.compress(TEXT, 1),
    "/small.csv": b"a;b\n1;0,5\n",
    "/dropped.csv": TEXT,
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        if path not in FILES:
            return self.send_error(404)
        body = whole = FILES[path]
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and self.server.serves_ranges:
            start = int(asked[1])
            body = whole[start : int(asked[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(whole)}")
        else:
            self.send_response(200)
        if self.server.tells_size:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):  # The client may have read enough.
                self.wfile.write(body[:1000] if path == "/dropped.csv" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module", params=["ranges", "no-ranges", "no-size"])
def server(request):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.serves_ranges = request.param == "ranges"
        server.tells_size = request.param != "no-size"
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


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
    if not server.tells_size:
        pytest.skip("without a length, HTTP cannot tell a dropped connection from the end")
    *_, last = outcomes(hr.CsvDataset(f"{server.url}/dropped.csv", [0, ""], header=True))
    assert issubclass(last.kind, OSError)
    assert "dropped.csv" in last.message
