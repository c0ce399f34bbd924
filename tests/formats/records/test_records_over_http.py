"""Records from an HTTP server on the loopback interface."""

import contextlib
import http.server
import re
import threading

import pytest
from support import outcomes
from support.records import framed

import headrace as hr

RECORDS = [b"%02d" % n * 200 for n in range(20)]
DATA = framed(RECORDS)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body, asked = DATA, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and self.server.fails:
            return self.send_error(500)
        if asked and self.path == "/ranges":
            start = int(asked[1])
            body = DATA[start : int(asked[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(DATA)}")
        else:
            self.send_response(200)
        if self.path != "/no-size":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):  # The client may have read enough.
                self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.fails = f"http://127.0.0.1:{server.server_port}", False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_global_shuffle_reads_ranges_and_names_a_failed_transfer(server):
    dataset = hr.TFRecordDataset(f"{server.url}/ranges").global_shuffle(1)
    assert sorted(dataset) == RECORDS
    server.fails = True
    errors = outcomes(dataset)
    assert len(errors) == len(RECORDS)
    assert all(error.kind is OSError and "/ranges" in error.message for error in errors)


@pytest.mark.parametrize("name", ["no-ranges", "no-size"])
def test_a_server_without_ranges_is_read_only_in_order(server, name):
    dataset = hr.TFRecordDataset(f"{server.url}/{name}")
    assert list(dataset) == RECORDS
    with pytest.raises(ValueError, match="does not serve parts of files"):
        dataset.global_shuffle(1)
