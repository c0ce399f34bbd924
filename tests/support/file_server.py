"""Files served over HTTP on the loopback interface."""

import contextlib
import http.server
import re
import threading


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.partition("?")[0][1:]
        if name not in server.files:
            return self.send_error(404)
        if server.fails and self.command == "GET":
            return self.send_error(500)
        body = whole = server.files[name]
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and server.kind == "ranges":
            start = int(asked[1])
            body = whole[start : int(asked[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(whole)}")
        else:
            self.send_response(200)
        if server.kind != "no-size":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):  # The client may have read enough.
                self.wfile.write(body[: server.drops_after.get(name)])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(files, kind="ranges", drops_after=None):
    """Serve bytes by name under `server.url`. Set `server.fails` to answer each GET with a 500.

    `kind` is "ranges", "no-ranges", or "no-size", which serves no ranges either. `drops_after`
    gives, by name, the bytes after which the connection is closed.
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.kind, server.drops_after = files, kind, drops_after or {}
        server.url, server.fails = f"http://127.0.0.1:{server.server_port}", False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
