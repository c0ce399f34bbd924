"""Parsing URLs, and keeping their secrets out of all that is shown."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.cloud_servers import running
from typer.testing import CliRunner

import headrace as hr
from headrace._core.storage.urls import as_url, with_suffix, without_secrets
from headrace.cli import app

SHOWN = {
    "https://me:pw@host:8/a@b?sig=1": "https://host:8/a@b?...",
    "https://me:p/w@host/a": "https://host/a",
    "ftp://me:p/w?#@host/a": "ftp://me:...@host/a",
    "http://[::1]:8/a?role=arn::1": "http://[::1]:8/a?...",
    "zip://a.txt::ftp://me:pw@[::1]/z.zip": "zip://a.txt::ftp://me:...@[::1]/z.zip",
    "simplecache::https://host/a?token": "simplecache::https://host/a?...",
    "az://bin/a?sv=1&sig=2": "az://bin/a?...",
    "s3://bin/a?versionId=1": None,
    "s3://bin/a?/day=3/[0-9]#.txt": None,
    "hf://datasets/me/set@main/a": None,
    "abfs://bin@account.dfs.core.windows.net/a": None,
}


@pytest.mark.parametrize("address", SHOWN)
def test_what_is_shown_of_a_url(address):
    shown = SHOWN[address] or address
    assert str(as_url(address)) == shown
    assert without_secrets(f"no '{address}', sorry") == f"no '{shown}', sorry"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*":/@?#[]=a1\n", "::", "://", "http://", "s3://"])).map("".join))
def test_parsing_loses_nothing(rest):
    url = as_url(f"s3://{rest}")
    assert "::".join(map(str, url.links)) == url.address


def test_a_file_beside_another():
    assert with_suffix("http://h/a.bin?s=1", ".idx", in_place_of=".bin") == "http://h/a.idx?s=1"
    assert with_suffix("s3://b/a?versionId=1", ".idx") == "s3://b/a.idx"
    assert with_suffix("zip://a::s3://b/z.zip", ".idx") == "zip://a.idx::s3://b/z.zip"


def test_a_password_with_a_slash_is_not_taken_for_a_path():
    with pytest.raises(ValueError, match="%2F") as caught:
        hr.io.read_file("http://127.0.0.1:hun" + "/ter2@127.0.0.1/a")
    assert "hun" not in str(caught.value) and "ter2" not in str(caught.value)


def test_commands_and_notebooks_show_no_secret():
    with running() as server:
        server.put({"a.csv": b"x,y\n1,2\n3\n"})
        url = server.url.replace("//", "//me:hunter2@") + "/a.csv?sig=hunter2"
        shown = [
            CliRunner().invoke(app, [name, url]).output for name in ("peek", "verify", "index")
        ]
    names = hr.Dataset.list_files(url)
    for dataset in (names, names.batch(1), names.map(str.encode), names.map(lambda x: [x])):
        shown.append(dataset._repr_html_())
    assert all("a.csv" in text and "hunter2" not in text for text in shown)
