"""`headrace index`, and the readers that use what it stores."""

import gzip
import os
import sys

import pytest
from support import values
from support.file_server import serving
from support.records import stored

import headrace as hr
from headrace._core.formats.text_lines import TextLines
from headrace.cli import main

LINES = [f"{n:0200}" for n in range(2000)]
TEXT = "\n".join(LINES).encode()


@pytest.fixture
def index(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["headrace", "index", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, capsys.readouterr().out

    return run


def test_an_indexed_file_is_not_scanned(tmp_path, index, monkeypatch):
    path = stored(tmp_path / "a.txt", TEXT)
    expected = list(hr.TextLineDataset(path).global_shuffle(1))
    assert index(path) == (0, f"ok     {path}: 2,000 rows as text\n")
    monkeypatch.delattr(TextLines, "find_records")
    for names in (tmp_path / "*", tmp_path.glob("*"), f"file://{tmp_path}/*"):
        assert list(hr.TextLineDataset(names)) == LINES
    assert list(hr.TextLineDataset(path).global_shuffle(1)) == expected


@pytest.mark.parametrize("spoiled", ["file", "index"])
def test_an_index_that_does_not_fit_is_not_used(tmp_path, index, spoiled):
    path = stored(tmp_path / "a.txt", TEXT)
    index(path)
    (index_file,) = (tmp_path / ".headrace-index").iterdir()
    if spoiled == "file":  # Neither its size nor its start changes.
        os.utime(stored(path, TEXT[:-50] + b"\n" + TEXT[-49:]), ns=(0, 0))
    else:
        stored(index_file, index_file.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="run `headrace index` again"):
        assert sorted(hr.TextLineDataset(path).global_shuffle(1)) == sorted(
            path.read_text().split()
        )


def test_readers_that_find_other_rows_do_not_share_an_index(tmp_path, index):
    path = stored(tmp_path / "a.txt", b"\xef\xbb\xbfa\n")
    index(path)
    assert list(hr.TextLineDataset(path).global_shuffle(1)) == ["a"]
    assert list(hr.TextLineDataset(path, encoding=None).global_shuffle(1)) == [b"\xef\xbb\xbfa"]


def test_a_rank_fetches_only_its_rows_of_an_indexed_remote_file(index, monkeypatch):
    with serving(files := {"a.txt": TEXT}) as server:
        monkeypatch.setattr(  # HTTP cannot be written to.
            "headrace._core.storage.whole_files.write_whole",
            lambda url, content: files.update({url.removeprefix(f"{server.url}/"): content}),
        )
        assert index(f"{server.url}/a.txt")[0] == 0
        server.forget()
        rows = hr.TextLineDataset(f"{server.url}/a.txt").map(int)
        dataset = rows.batch(1000).shard_batches(4, 1)
        assert server.requests == ["a.txt", ".headrace-index/a.txt.text.index"]
        assert values(dataset) == [list(range(250, 500)), list(range(1250, 1500))]
        assert server.bytes_sent < len(TEXT) / 3


def test_files_that_cannot_be_indexed_are_named(tmp_path, index):
    stored(tmp_path / "a.txt.gz", gzip.compress(TEXT))
    stored(tmp_path / "b.txt", TEXT)
    code, shown = index(tmp_path / "*")
    assert code == 1 and "a.txt.gz is compressed" in shown and "1 of 2 files failed" in shown
