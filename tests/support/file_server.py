"""Files served over HTTP on the loopback interface, by a server that can be slow or unreliable."""

import contextlib
import gzip
import http.server
import random
import re
import threading
import time
import zlib

import pytest

import headrace as hr

FAULTS = (503, 429, 500, "reset", "drop", "stall")
STALL_SECONDS = 0.3
IMPATIENT = hr.Options(timeout=STALL_SECONDS / 2, retries=30)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, name = self.server, self.path.partition("?")[0][1:]
        with server.lock:
            server.requests.append(name)
            server.headers = self.headers
            unlucky = server.random.random() < server.failing_share
            fault = server.fails or (unlucky and server.random.choice(server.faults))
            server.failures += bool(fault)
            server.waiting += 1
            server.most_at_once = max(server.most_at_once, server.waiting)
        time.sleep(server.delay)
        with server.lock:
            server.waiting -= 1
        if fault == "reset":
            self.close_connection = True
        elif fault and isinstance(fault, int):
            self.send_empty(fault)
        elif name not in server.files:
            self.send_empty(404)
        else:
            self.send_file(name, fault)

    do_HEAD = do_GET

    def send_empty(self, status, **headers):
        self.send_response(status)
        for key, value in {"Content-Length": "0", **headers}.items():
            self.send_header(key, value)
        self.end_headers()

    def send_file(self, name, fault):
        server, whole = self.server, self.server.files[name]
        tag = f'"{zlib.crc32(whole[:100_000] + whole[-100_000:])}"'
        if server.kind == "encoded":
            whole = gzip.compress(whole, mtime=0)
        body = memoryview(whole)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and server.kind in ("ranges", "encoded"):
            start = int(asked[1])
            if start >= len(whole):
                return self.send_empty(416, **{"Content-Range": f"bytes */{len(whole)}"})
            body = body[start : int(asked[2] or len(whole)) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(whole)}")
        else:
            start = 0
            self.send_response(200)
        self.send_header("ETag", tag)
        if server.kind == "encoded":
            self.send_header("Content-Encoding", "gzip")
        if server.kind == "no-size":
            self.send_header("Connection", "close")
        else:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            limit = max(0, server.drops_after.get(name, len(whole)) - start)
            sent = body[: len(body) // 2 if fault else limit]
            with server.lock:
                server.bytes_sent += len(sent)
            self.wfile.write(sent)
            time.sleep(STALL_SECONDS * (fault == "stall"))
            self.close_connection |= len(sent) < len(body)

    def handle(self):
        with contextlib.suppress(ConnectionError):  # The client may have read enough.
            super().handle()

    def log_message(self, *_):
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    waiting = 0

    def forget(self):
        """Count requests and bytes from now on."""
        self.requests, self.bytes_sent, self.failures, self.most_at_once = [], 0, 0, 0


@contextlib.contextmanager
def serving(files, kind="ranges", drops_after=None, *, delay=0.0, failing_share=0.0):
    """Serve bytes by name under `server.url`. Meanwhile, the pauses between retries are short.

    Set `server.fails` to one of `FAULTS`, or to another status, for every request to fail so.

    Args:
        kind: "ranges"; "no-ranges"; "no-size", which serves no ranges either; or "encoded", which
            stores its files with `Content-Encoding: gzip`.
        drops_after: By name, the offset at which the connection is closed.
        delay: Seconds before each answer.
        failing_share: Of the requests, which get one of `server.faults` at random.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server, short_pauses():
        server.files, server.kind, server.drops_after = files, kind, drops_after or {}
        server.url, server.fails = f"http://127.0.0.1:{server.server_port}", None
        server.delay, server.failing_share, server.faults = delay, failing_share, FAULTS
        server.lock, server.random = threading.Lock(), random.Random(0)
        server.forget()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def short_pauses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("headrace._core.storage.transfers.LONGEST_WAIT_SECONDS", 0.001)
        yield
