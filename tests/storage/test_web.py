"""What HTTP servers and proxies may answer, and what is sent to them."""

import asyncio
import gzip
import io
import time
import zipfile
from email.utils import formatdate

import numpy as np
import pytest
from support.cloud_servers import running, serving_cloud

import headrace as hr

ONCE = hr.Options(retries=0)
SIGNATURE = "X-Amz-Credential=a%2Fb&Signature=c%3D%7E%2b&role=arn::1"
TEXT = np.random.default_rng(0).bytes(50_000).hex().encode()


@pytest.fixture
def server():
    with running() as server:
        server.put({"a": b"1\n"})
        yield server


def rows(url):
    return list(hr.TextLineDataset(url).with_options(ONCE))


@pytest.mark.parametrize("status", [201, 202, 204, 205, 300, 302, 304])
def test_an_answer_that_is_not_the_file(server, status):
    server.fault = lambda _: (status,)
    with pytest.raises(hr.TransferError, match=f"HTTP {status}"):
        rows(f"{server.url}/a")


def test_a_file_that_is_not_ready_is_waited_for(server):
    server.fault = lambda _: len(server.requests) < 3 and (202,)
    assert hr.io.read_file(f"{server.url}/a") == b"1\n"


@pytest.mark.parametrize("has_length", [True, False])
def test_a_compressed_answer_must_be_whole(server, has_length):
    headers = {"Content-Encoding": "gzip", "Connection": "close"}
    headers |= {} if has_length else {"Content-Length": None}
    body = gzip.compress(TEXT[:999]) + gzip.compress(TEXT[999:])
    server.fault = lambda _: (200, headers, body)
    assert hr.io.read_file(f"{server.url}/a") == TEXT
    for cut in (0, len(body) // 2, -1):
        server.fault = lambda _, cut=cut: (200, headers, body[:cut])
        with pytest.raises(hr.TransferError, match="ends early"):
            rows(f"{server.url}/a")


def test_a_signed_url_is_sent_as_written(server):
    server.put({"é 100%/b": b"2\n"})
    moved = {"Location": f"/é 100%/b?{SIGNATURE}".encode().decode("latin-1")}
    server.fault = lambda request: request.path.startswith("/a") and (302, moved)
    assert rows(f"{server.url}/a%2Fb?{SIGNATURE}") == ["2"]
    assert server.requests == [f"/a%2Fb?{SIGNATURE}", f"/%C3%A9%20100%25/b?{SIGNATURE}"]


def test_a_signed_url_in_a_chain(server):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "1")
    server.put({"z.zip": file.getvalue()})
    assert rows(f"zip://a.txt::{server.url}/z.zip?s=a%2Fb") == ["1"]
    assert set(server.requests) == {"/z.zip?s=a%2Fb"}


def test_raw_tokens_where_the_index_is_refused(server):
    server.put({"t.bin": np.arange(8, dtype="<u2").tobytes()})
    server.fault = lambda request: "t.bin" not in request.path and (403,)
    url = f"{server.url}/t.bin?{SIGNATURE}"
    assert [list(row) for row in hr.TokenDataset(url, 4, dtype="uint16")][1] == [4, 5, 6, 7]
    with pytest.raises(PermissionError, match="pass dtype and length"):
        hr.TokenDataset(url, 4)


@pytest.fixture
def waits(monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    return waits


@pytest.mark.parametrize("way", ["seconds", "date", "window"])
def test_the_wait_that_a_server_asks_for(server, waits, way):
    headers = {
        "seconds": {"Retry-After": "300"},
        "date": {"Retry-After": formatdate(time.time() + 300, usegmt=True)},
        "window": {"RateLimit": '"resolvers";r=0;t=300'},
    }[way]
    server.fault = lambda _: len(server.requests) == 1 and (429, headers)
    assert hr.io.read_file(f"{server.url}/a") == b"1\n"
    assert 280 < max(waits) < 301


@pytest.mark.parametrize("protocol", ["hf", "gs", "az"])
def test_each_store_may_ask_for_a_wait(waits, protocol):
    with serving_cloud(protocol) as cloud:
        cloud.put({"a": b"1"})
        cloud.fault = lambda _: len(cloud.requests) == 1 and (429, {"Retry-After": "300"})
        assert hr.io.read_file(f"{cloud.root}/a", storage_options=cloud.options) == b"1"
    assert 300 <= max(waits) < 301


def test_a_wait_of_a_day_is_an_outage(server):
    server.fault = lambda _: (503, {"Retry-After": "86400"})
    with pytest.raises(hr.TransferError, match="503"):
        hr.io.read_file(f"{server.url}/a")


def test_the_proxy_of_the_environment(server, monkeypatch):
    with running() as proxy:
        proxy.put({"a": b"by proxy"})
        proxy.fault = lambda request: request.command == "CONNECT" and (403,)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert rows(f"{server.url}/a") == ["by proxy"]
        with pytest.raises(PermissionError):
            rows(f"https://127.0.0.1:{server.server_port}/a")
        assert proxy.requests == [f"{server.url}/a", f"127.0.0.1:{server.server_port}"]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert rows(f"{server.url}/a") == ["1"]
