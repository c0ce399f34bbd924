"""Small stand-ins for the Hub, GCS and Azure on the loopback interface, for their real clients.

Each has the files of one repository, bucket or container. A client gets its endpoint and dummy
credentials through `server.options`, so it looks for neither.
"""

import base64
import contextlib
import gzip
import hashlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pytest

from support.file_server import short_pauses


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        parts = urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.path)
        if fault := self.server.fault(self):
            return self.send(*fault)
        self.answer(unquote(parts.path), dict(parse_qsl(parts.query)))

    do_HEAD = do_POST = do_PUT = do_CONNECT = do_GET

    def answer(self, path, query):
        self.send_range(self.server.files[path[1:]], {})

    def send(self, status, headers=None, body=b""):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sizes.append(len(body))
            self.wfile.write(body)

    def send_json(self, value):
        self.send(200, {"Content-Type": "application/json"}, json.dumps(value).encode())

    def send_range(self, data, headers):
        asked = self.headers.get("Range") or self.headers.get("x-ms-range")
        if not asked:
            return self.send(200, headers, data)
        first, last = map(int, re.findall(r"\d+", asked))
        if first >= len(data):
            return self.send(416, {**headers, "Content-Range": f"bytes */{len(data)}"})
        part = data[first : last + 1]
        span = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
        self.send(206, {**headers, "Content-Range": span}, part)

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


def _digest(data):
    return hashlib.sha1(data).hexdigest()


class _Hub(Handler):
    def answer(self, path, query):
        server = self.server
        if not path.startswith(("/api/datasets/me/set", "/datasets/me/set/resolve/")):
            return self.send(404, {"X-Error-Code": "RepoNotFound"})
        if self.headers["Authorization"] != "Bearer dummy":
            return self.send(401)
        found = re.search(r"/(tree|resolve)/(refs/convert/parquet|[^/]+)/?(.*)", path)
        if not found:
            return self.send_json({"id": "me/set", "sha": server.commit})
        verb, revision, name = found.groups()
        commit = revision if revision in server.commits else server.commit
        files = server.commits[commit]
        if verb == "tree":
            entries = _tree(files, name, query.get("recursive", "").lower() == "true")
            if entries:
                return self.send_json(entries)
        if verb == "tree" or name not in files:
            return self.send(404, {"X-Error-Code": "EntryNotFound"})
        tag, headers = f'"{server.tags[commit, name]}"', {"X-Repo-Commit": commit}
        if len(files[name]) < 10:  # Small files lie in Git itself.
            return self.send_range(files[name], {**headers, "ETag": tag})
        place = f"{server.cdn.url}/{commit}/{quote(name)}?key=a%2Fb%3D{server.cdn.key}"
        self.send(302, {**headers, "X-Linked-ETag": tag, "Location": place})


def _tree(files, folder, is_recursive):
    entries, start = {}, f"{folder}/".lstrip("/")
    for name in (name for name in files if name.startswith(start)):
        steps = name[len(start) :].split("/")
        for depth in range(1, len(steps) + 1 if is_recursive else 2):
            path = start + "/".join(steps[:depth])
            kind = "file" if path == name else "directory"
            entries[path] = {"type": kind, "path": path, "size": len(files[name]), "oid": "blob"}
    return list(entries.values())


class _Cdn(Handler):
    def answer(self, path, query):
        if not self.path.endswith(f"?key=a%2Fb%3D{self.server.key}"):
            return self.send(403)
        if "Authorization" in self.headers:
            return self.send(400)
        commit, _, name = path[1:].partition("/")
        self.send_range(self.server.commits[commit][name], {"ETag": '"of-the-cdn"'})


class _Gcs(Handler):
    def about(self, name):
        server = self.server
        return {
            "kind": "storage#object",
            "name": name,
            "size": str(len(server.files[name])),
            "generation": str(server.generations[name]),
            "etag": f"{server.generations[name]}-{server.label}",
        }

    def answer(self, path, query):
        server, name = self.server, path.partition("/o/")[2]
        if path.endswith("/b/bin"):
            return self.send_json({"kind": "storage#bucket", "name": "bin"})
        if path.rstrip("/").endswith("/b/bin/o"):
            names = [name for name in server.files if name.startswith(query.get("prefix", ""))]
            return self.send_json({"items": list(map(self.about, names))})
        about = name in server.files and self.about(name)
        if not about or query.get("generation", about["generation"]) != about["generation"]:
            return self.send(404)
        if query.get("alt") != "media":
            return self.send_json(about)
        headers = {"ETag": about["etag"], "x-goog-generation": about["generation"]}
        if name.endswith(".encoded"):  # It is unpacked on the way, and ranges are ignored.
            headers |= {"Content-Length": None, "Connection": "close"}
            return self.send(200, headers, gzip.decompress(server.files[name]))
        self.send_range(server.files[name], headers)


class _Azure(Handler):
    def answer(self, path, query):
        server, name = self.server, path.removeprefix("/account/bin").lstrip("/")
        if query.get("comp") == "list":
            blobs = "".join(
                f"<Blob><Name>{name}</Name><Properties><Etag>0x{server.generations[name]}</Etag>"
                f"<Content-Length>{len(data)}</Content-Length><BlobType>BlockBlob</BlobType>"
                "</Properties></Blob>"
                for name, data in server.files.items()
                if name.startswith(query.get("prefix", ""))
            )
            page = f'<EnumerationResults ContainerName="bin"><Blobs>{blobs}</Blobs><NextMarker/>'
            page += "</EnumerationResults>"
            return self.send(200, {"Content-Type": "application/xml"}, page.encode())
        if self.command == "PUT":
            server.put({name: self.body})
            return self.send(201)
        if not name:
            return self.send(200)
        if name not in server.files:
            return self.send(404, {"x-ms-error-code": "BlobNotFound"})
        tag = f'"0x{server.generations[name]}"'
        if self.headers.get("If-Match", tag) != tag:
            return self.send(412, {"x-ms-error-code": "ConditionNotMet"})
        self.send_range(server.files[name], {"ETag": tag, "x-ms-blob-type": "BlockBlob"})


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    cdn = None
    label = key = 0

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.generations, self.commits, self.tags = {}, {}, {}, {}
        self.fault = lambda request: None  # Or the arguments of `Handler.send`.
        self.forget()

    def put(self, files):
        self.files = self.files | files
        self.commit = _digest(b"%d" % len(self.commits))
        self.commits[self.commit] = self.files
        self.generations |= dict.fromkeys(files, len(self.commits))
        self.tags |= {(self.commit, name): _digest(data) for name, data in self.files.items()}

    def forget(self):
        self.requests, self.sizes = [], []
        if self.cdn:
            self.cdn.forget()

    @property
    def counts(self):
        """The requests and the bytes since `forget`, with those of its CDN."""
        servers = [self, *filter(None, [self.cdn])]
        return sum(len(s.requests) for s in servers), sum(sum(s.sizes) for s in servers)


@contextlib.contextmanager
def running(handler=Handler):
    with _Server(handler) as server, short_pauses():
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def serving_cloud(protocol):
    """`server.root` is the URL of the folder that `server.put` fills."""
    handler = {"hf": _Hub, "gs": _Gcs, "az": _Azure}[protocol]
    with running(handler) as server, running(_Cdn) as cdn, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("GCSFS_NO_TELEMETRY", "1")  # Or it may probe the metadata address.
        patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        server.cdn, cdn.commits = cdn, server.commits
        server.root = "hf://datasets/me/set" if protocol == "hf" else f"{protocol}://bin"
        account = f"AccountName=account;AccountKey={base64.b64encode(b'dummy').decode()}"
        server.options = {
            "hf": {"endpoint": server.url, "token": "dummy"},
            "gs": {"endpoint_url": server.url, "token": "anon", "project": "dummy"},
            "az": {"connection_string": f"{account};BlobEndpoint={server.url}/account"},
        }[protocol]
        yield server
