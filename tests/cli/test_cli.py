"""The command line."""

import gzip
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.sequence_cases import record as sequence

import headrace as hr
from headrace.cli import main


@pytest.fixture
def headrace(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["headrace", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_peek_shows_the_dialect(headrace, tmp_path):
    text = "Sales report\n\ncity;price\nKöln;1,5\nBonn;2,25\nUlm;3,5\n"
    (tmp_path / "t").write_bytes(gzip.compress(text.encode("utf-16")))
    code, out, _ = headrace("peek", "t", "-n", "2")
    facts = {"compression gzip", "delimiter ';'", "decimal mark ','", "header line 3"}
    assert code == 0 and facts | {"str float32", "Köln 1.5", "Bonn 2.25"} <= set(lines(out))
    assert "utf-16" in out and "Ulm" not in out


def test_options_override_detection(headrace, tmp_path):
    (tmp_path / "t").write_bytes("я:1\nю:2\n".encode("cp1251"))
    code, out, _ = headrace("peek", "t", "--no-header", "--delimiter", ":", "--encoding", "cp1251")
    assert code == 0 and {"column_1 column_2", "я 1", "ю 2", "header none"} <= set(lines(out))


def test_peek_parquet(headrace, tmp_path):
    pq.write_table(pa.table({"l": [[[1], [2, 3]]], "s": [{"a": b"x"}]}), tmp_path / "t")
    code, out, _ = headrace("peek", "t")
    assert code == 0 and {"format Parquet", "l s.a", "[[1], [2, 3]] b'x'"} <= set(lines(out))


def test_wide_files_and_long_cells_stay_readable(headrace, tmp_path):
    names = [f"feature_{n}" for n in range(300)]
    (tmp_path / "t").write_text(",".join(names) + ("\n" + ",".join(["word " * 200] * 300)) * 3)
    code, out, _ = headrace("peek", "t")
    assert code == 0 and len(lines(out)) < 60 and max(map(len, out.splitlines())) <= 80
    assert "feature_39 str word word" in "\n".join(lines(out)) and "260 more columns" in out
    assert re.findall(r"feature_\d+", headrace("peek", "t", "--all")[1]) == names


def test_contents_are_never_markup_or_control_codes(headrace, tmp_path):
    (tmp_path / "[b].csv").write_text("[/a],b\n[red]x[/red] :smile:,\x1b[2J\n")
    for command in "peek", "verify":
        code, out, _ = headrace(command, "[b].csv")
        assert code == 0 and "[b].csv" in out and "\x1b" not in out
    assert {"[/a] b", r"[red]x[/red] :smile: \x1b[2J"} <= set(lines(headrace("peek", "[b].csv")[1]))


def test_verify_counts_errors_in_each_file(headrace, tmp_path):
    (tmp_path / "good.csv").write_text("a,b\n1,2\n")
    (tmp_path / "bad.csv").write_text("a,b\n" + "1,2\n" * 20 + "1,2,3\n" * 7)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"a,b\n" + b"1,2\n" * 9)[:-4])
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "good.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "good.parquet").read_bytes()[:-9])
    assert headrace("verify", "good.*")[0] == 0
    code, out, err = headrace("verify", "bad.csv", "absent", "cut.*", "good.parquet")
    assert (code, err) == (1, "")
    assert {
        "FAILED bad.csv: 7 errors, 20 good rows",
        "and 2 more; list them with --max-errors",
        "absent: No such file or directory",
        "FAILED cut.gz: 1 error, 9 good rows",
        "FAILED cut.parquet: 1 error, 0 good rows",
        "ok good.parquet: 2 rows",
        "4 of 5 files have errors",
    } <= set(lines(out))
    assert "bad.csv, line 22" in out


def test_verify_shows_progress_on_a_terminal(headrace, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    (tmp_path / "t").write_text("a,b\n1,2\n")
    code, _, err = headrace("verify", "t")
    assert code == 0 and "100%" in err


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["peek", "absent"], 1, "absent: No such file"),
        (["peek", "."], 1, "Is a directory"),
        (["peek", "empty"], 1, "empty is empty"),
        (["peek", "t", "--format", "parquet"], 1, "not a whole Parquet file"),
        (["peek", "t", "--column", "c"], 1, "no column"),
        (["verify", "*.none"], 1, "matches no file"),
        (["verify", "t", "--delimiter", "ab"], 2, "--delimiter"),
        (["verify", "t", "--encoding", "nonsense"], 2, "nonsense"),
        (["peek", "t", "--format", "fixed"], 2, "need --record-bytes"),
        (["peek", "t", "--header-bytes", "4"], 2, "need --record-bytes"),
        (["peek", "t", "--record-bytes", "0"], 2, "--record-bytes"),
        (["peek", "t", "--record-bytes", "2", "--format", "csv"], 2, "--format csv"),
        (["peek", "t", "--record-bytes", "3"], 1, "here: --record-bytes"),
        (["peek", "t", "--format", "text", "--column", "a"], 2, "no columns"),
        (["peek", "t", "--format", "xls"], 2, "--format must be one of"),
    ],
)
def test_errors_are_one_line(headrace, tmp_path, arguments, code, words):
    (tmp_path / "t").write_text("a,b\n1,2\n")
    (tmp_path / "empty").touch()
    found, out, err = headrace(*arguments)
    assert (found, out, err.count("\n")) == (code, "", 1)
    assert err.startswith("error: ") and words in err


def write_records(path, records, compression=""):
    with hr.io.TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)


@pytest.mark.parametrize("compression", ["", "gzip", "zlib"])
def test_peek_shows_the_features_of_examples(headrace, tmp_path, compression):
    examples = [{"n": 7, "x": [0.5], "word": "cat", "e": []}, {"n": 8, "x": [1.5, 2.5, 3.5]}]
    write_records(tmp_path / "t", map(hr.io.serialize_example, examples), compression)
    code, out, _ = headrace("peek", "t")
    assert code == 0 and {
        "format TFRecord",
        f"compression {compression or 'none'}",
        "e n word x",
        "any[0] int64[1] bytes[1] float32[1..3]",
        "[] 7 b'cat' [0.5]",
        "- 8 - [1.5, 2.5, 3.5]",
    } <= set(lines(out))
    assert lines(headrace("peek", "t", "--column", "n")[1])[-2:] == ["7", "8"]
    code, _, err = headrace("peek", "t", "--column", "m")
    assert code == 1 and "'m' is not a feature" in err


def test_peek_shows_the_lists_of_sequence_examples(headrace, tmp_path):
    steps = {"xy": [[0.5], [1.5, 2.5]], "word": [[b"a"]]}
    write_records(tmp_path / "t", [sequence({"id": [7]}, steps), sequence({}, {"xy": [[3.5]]})])
    code, out, _ = headrace("peek", "t")
    assert code == 0 and {
        "id word (feature list) xy (feature list)",
        "int64[1] bytes[1] float32[1..3]",
        "7 b'a' [0.5, 1.5, 2.5]",
        "- - [3.5]",
    } <= set(lines(out))


def test_peek_copes_with_records_that_are_no_examples(headrace, tmp_path):
    cut_list = hr.io.serialize_example({"n": 1})[:-1] + b"\x80"
    write_records(tmp_path / "raw", [b"\xff\x1b", b"hi", cut_list])
    code, out, _ = headrace("peek", "raw")
    assert code == 0 and "not Examples" in out and {r"b'\xff\x1b'", "b'hi'"} <= set(lines(out))
    examples = map(hr.io.serialize_example, [{"n": 1}, {"n": 0.5}])
    write_records(tmp_path / "mixed", [*examples, b"hi"])
    code, out, _ = headrace("peek", "mixed")
    assert code == 0 and {"bytes float32 or int64[1]", "- 0.5", "b'hi' -"} <= set(lines(out))


def test_a_record_whose_length_looks_like_zlib(headrace, tmp_path):
    write_records(tmp_path / "t", [bytes(0x0178)])
    assert headrace("verify", "t")[:2] == (0, "ok     t: 1 row\n")


def test_damaged_tfrecord_files(headrace, tmp_path):
    write_records(tmp_path / "t", [b"abcd"] * 3)
    data = (tmp_path / "t").read_bytes()
    (tmp_path / "cut").write_bytes(data[:-1])
    (tmp_path / "a.tfrecord-00001-of-00002").write_bytes(b"\xff" + data[1:])
    (tmp_path / "b.tfrecords.gz").write_bytes(gzip.compress(data)[:11])
    (tmp_path / "empty.tfrec").touch()
    code, out, _ = headrace("verify", "cut", "*.tfrec*")
    assert code == 1 and {"FAILED cut: 1 error, 2 good rows", "ok empty.tfrec: 0 rows"} <= set(
        lines(out)
    )
    assert "00002, offset 0 (record 0)" in out and "b.tfrecords.gz is not whole GZIP" in out
    code, out, err = headrace("peek", "cut")
    assert code == 1 and out.count("b'abcd'") == 2 and "offset 40" in err


def test_text_lines(headrace, tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress("one, two\nKöln\n".encode("utf-16")))
    code, out, _ = headrace("peek", "a.txt.gz")
    assert code == 0 and {"format text lines", "one, two", "Köln"} <= set(lines(out))
    (tmp_path / "t").write_bytes(b"a,b\nK\xf6ln\nc\n")
    code, out, _ = headrace("verify", "t", "--format", "text")
    assert code == 1 and "1 error, 2 good rows" in out and "line 2" in out
    assert headrace("verify", "t", "--format", "text", "--encoding", "cp1252")[0] == 0


def test_a_table_named_txt_is_csv(headrace, tmp_path):
    (tmp_path / "a.txt").write_text("a\tb\n1\t2\n")
    (tmp_path / "b.txt").write_text("a:b\n1:2\n")
    for arguments in ["a.txt"], ["b.txt", "--delimiter", ":"]:
        assert {"format CSV", "1 2"} <= set(lines(headrace("peek", *arguments)[1]))


def test_fixed_length_records(headrace, tmp_path):
    (tmp_path / "t").write_bytes(b"HHabcdefF")
    sizes = ["--record-bytes", "3", "--header-bytes", "2", "--footer-bytes", "1"]
    code, out, _ = headrace("peek", "t", *sizes)
    assert code == 0 and lines(out)[-2:] == ["b'abc'", "b'def'"]
    assert headrace("verify", "t", *sizes)[:2] == (0, "ok     t: 2 rows\n")
    assert headrace("verify", "t", *sizes[:4])[0] == 1


def test_no_compression_in_any_letter_case(headrace, tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n")
    assert headrace("verify", "t.csv", "--compression", "NONE")[0] == 0


def test_runs_as_a_module():
    done = subprocess.run([sys.executable, "-m", "headrace", "--help"], capture_output=True)
    assert done.returncode == 0 and b"peek" in done.stdout and b"verify" in done.stdout
