"""Stored rows are found again by the same pipeline, and never by one that gives other rows."""

import functools
import importlib
import json
import os
import random
import sqlite3
import sys
import types

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import RowError, fail_on, run_python, values

import headrace as hr
from headrace import Dataset
from headrace._core.ops.batching.padding import PaddedBatch, Padding
from headrace._core.ops.caching import cache_file, named_files
from headrace._core.ops.caching.provenance import are_equal, provenance
from headrace.dataset import _plan_from

HELPERS = """
SHIFT = {module_global}
def shifted(n):
    return n + SHIFT + {module_code}
def lazily(n):
    return n + {imported}
"""
PROGRAM = """
import dataclasses, functools, re
import numpy as np
import edited_helpers
import headrace as hr

OFFSET, TABLE, WORDS = {plain_global}, np.full(9, {global_array}), {{"a", "b", "w" * {word}}}
PATTERN = re.compile("x" * {pattern})

@dataclasses.dataclass
class Scaler:
    by: int
    BIAS = {class_constant}
    def __call__(self, n):
        return n + self.by + self.extra
    @property
    def extra(self):
        return {property}
    def method(self, n):
        return n + self.by + self.BIAS

@functools.lru_cache
def cached():
    return {cached}

def adder(by):
    return lambda n: n + by

def plus(n, by={default}):
    return n + by

def imports(n):
    from edited_helpers import lazily
    return lazily(n)

def reads(n):
    with open(SIDE) as side:
        return n + int(side.read())

SIDE = FOLDER + "/side.txt"
STEPS = {{
    "constant": lambda n: n + {constant},
    "plain_global": lambda n: n + sum(OFFSET for _ in range(1)),
    "global_array": lambda n: n + TABLE[4],
    "word": lambda n: n + sum(map(len, WORDS)),
    "pattern": lambda n: n + len(PATTERN.pattern),
    "closure": adder({closure}),
    "default": plus,
    "partial": functools.partial(plus, by={partial}),
    "attribute": Scaler({attribute}),
    "property": Scaler(0),
    "bound": Scaler({bound}).method,
    "class_constant": Scaler(0).method,
    "cached": lambda n: n + cached(),
    "module_global": lambda n: edited_helpers.shifted(n),
    "module_code": edited_helpers.shifted,
    "imported": imports,
    "side_file": reads,
}}
SOURCES = {{
    "array": lambda: hr.Dataset.from_tensor_slices(np.array([0, {array}, 9] * 100)),
    "indexable": lambda: hr.Dataset.from_indexable([0, {indexable}, 9] * 100),
    "generator": lambda: hr.Dataset.from_generator(lambda: iter([0, {generator}, 9] * 100)),
    "file": lambda: hr.TextLineDataset(FOLDER + "/0.txt").map(int),
    "seed": lambda: hr.Dataset.range(300).shuffle(50, seed={seed}),
}}
"""
STEPS = "constant plain_global global_array word pattern closure default partial attribute"
STEPS = f"{STEPS} property bound class_constant cached module_global module_code imported side_file"
STEPS, SOURCES = STEPS.split(), ["array", "indexable", "generator", "file", "seed"]
FIRST = dict.fromkeys(STEPS + SOURCES, 1)


def write(path, text):
    """Only if it differs, and then with a later time, however coarse the clock is."""
    if not path.exists():
        path.write_text(text)
    elif path.read_text() != text:
        later = path.stat().st_mtime_ns + 10**9
        path.write_text(text)
        os.utime(path, ns=(later, later))


def build(folder, settings, source, steps, monkeypatch):
    write(folder / "0.txt", f"0\n{settings['file']}\n9\n" * 100)
    write(folder / "side.txt", str(settings["side_file"]))
    for name, text in ("edited_helpers", HELPERS), ("edited_program", PROGRAM):
        module = types.ModuleType(name)
        module.FOLDER = str(folder)
        monkeypatch.setitem(sys.modules, name, module)
        exec(text.format(**settings), vars(module))
    rows = module.SOURCES[source]()
    return functools.reduce(Dataset.map, [module.STEPS[step] for step in steps], rows)


def through(store, rows, folder):
    if store == "cache":
        return values(rows.cache(folder / "cache"))
    return values(rows.snapshot(folder / "snapshots"))


@pytest.mark.parametrize("edited", FIRST)
def test_no_edit_leaves_stale_rows(edited, tmp_path, monkeypatch):
    draw = random.Random(edited)
    source = edited if edited in SOURCES else draw.choice(SOURCES)
    steps = draw.sample(STEPS, draw.randrange(4)) + [edited] * (edited in STEPS)
    draw.shuffle(steps)
    make = functools.partial(build, tmp_path, source=source, steps=steps, monkeypatch=monkeypatch)
    before, digest = values(make(FIRST)), provenance(make(FIRST)._plan, None)
    assert provenance(make(FIRST)._plan, None) == digest
    for store in "cache", "snapshot":
        assert through(store, make(FIRST), tmp_path) == before
    with pytest.raises(RowError):
        make(FIRST).enumerate().map(fails_late).save(tmp_path / "saved")

    settings = FIRST | {edited: 2}
    after = values(make(settings))
    assert after != before
    for store in "cache", "snapshot":
        assert through(store, make(settings), tmp_path) == after
    with pytest.warns(UserWarning, match=r"starts again|dropped"):
        make(settings).enumerate().map(fails_late).ignore_errors().save(tmp_path / "saved")
    assert values(Dataset.load(tmp_path / "saved")) == after[:290] + after[291:]


def fails_late(number, row):
    fail_on(290)(number)
    return row


def test_the_digest_is_the_same_in_other_processes(tmp_path, monkeypatch):
    build(tmp_path, FIRST, "file", [], monkeypatch)
    (tmp_path / "edited_helpers.py").write_text(HELPERS.format(**FIRST))
    script = f"FOLDER = {str(tmp_path)!r}\n{PROGRAM.format(**FIRST)}"
    code = f"""
        sys.path.insert(0, {str(tmp_path)!r})
        exec({script!r})
        from headrace._core.ops.caching.provenance import provenance
        rows = SOURCES["array"]()
        plans = [make() for make in SOURCES.values()] + [rows.map(f) for f in STEPS.values()]
        print(json.dumps([provenance(each._plan, None) for each in plans]))
    """
    found = []
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        found.append(run_python(code))
    assert found[0] == found[1] and len(set(found[0])) == len(FIRST)


def test_reading_files_does_not_change_their_digest(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,a\n2,b\n")
    (tmp_path / "a.jsonl").write_text('{"x": 1}\n')
    pq.write_table(pa.table({"x": [1, 2]}), tmp_path / "a.parquet")
    Dataset.range(3).save(tmp_path / "saved")
    lookup = hr.layers.StringLookup(vocabulary=["a"])
    for make in (
        lambda: hr.make_csv_dataset(str(tmp_path / "a.csv"), 1, num_epochs=1),
        lambda: hr.CsvDataset(tmp_path / "a.csv", [0, ""], header=True),
        lambda: hr.JsonLinesDataset(tmp_path / "a.jsonl"),
        lambda: hr.ParquetDataset(tmp_path / "a.parquet").prefetch(1),
        lambda: Dataset.load(tmp_path / "saved").global_shuffle(0).batch(2),
        lambda: Dataset.from_arrow(pa.table({"x": [1]})),
        lambda: hr.TextLineDataset(tmp_path / "a.csv").map(lookup, 2),
        lambda: Dataset.range(2).interleave(lambda n: Dataset.range(n + 1), 2).padded_batch(2),
    ):
        rows = make()
        digest = provenance(rows._plan, None)
        assert rows.element_spec is not None and list(rows)
        assert provenance(rows._plan, None) == provenance(make()._plan, None) == digest


def tf_lines(folder):
    tf = importlib.import_module("headrace.tensorflow")
    names = tf.data.Dataset.from_tensor_slices(tf.constant([f"{folder}/*.txt"]))
    return names.interleave(lambda name: tf.data.TextLineDataset(name))


NAMING_FILES = {
    "bytes": lambda d: hr.TextLineDataset(Dataset.from_tensor_slices([bytes(d / "0.txt")])),
    "array": lambda d: Dataset.from_tensors(np.bytes_(bytes(d / "0.txt"))).map(hr.io.read_file),
    "pattern": lambda d: Dataset.from_tensors(f"{d}/*.txt").flat_map(Dataset.list_files),
    "folder": lambda d: Dataset.from_tensors(str(d)).flat_map(lambda name: hr.ParquetDataset(name)),
    "tensorflow": tf_lines,
}


@pytest.mark.parametrize("version", [None, "1"])
@pytest.mark.parametrize("build", NAMING_FILES.values(), ids=NAMING_FILES)
def test_files_count_however_they_are_named(build, version, tmp_path):
    (tmp_path / "0.txt").write_text("a")
    before = provenance(build(tmp_path)._plan, version)
    assert provenance(build(tmp_path)._plan, version) == before
    (tmp_path / "0.txt").write_text("other")
    assert provenance(build(tmp_path)._plan, version) != before


def test_a_folder_that_no_reader_is_given_is_not_searched(tmp_path):
    words = Dataset.from_tensors(str(tmp_path)).flat_map(Dataset.from_tensors)._plan
    before = provenance(words, None)
    (tmp_path / "0.txt").touch()
    assert provenance(words, None) == before


def test_our_private_names_do_not_count(monkeypatch):
    def moved(kind):
        return type("Renamed", (kind,), {"__module__": "headrace._core.elsewhere"})

    rows = Dataset.range(9).flat_map(Dataset.range).padded_batch(2)._plan
    before = provenance(rows, None)
    monkeypatch.setattr(_plan_from, "__qualname__", "_renamed")
    object.__setattr__(rows, "__class__", moved(PaddedBatch))
    rows.padding.__class__ = moved(Padding)
    assert provenance(rows, None) == before
    one, other = (Padding.__new__(Padding) for _ in range(2))
    one._shapes, other._sizes = 3, 3
    assert are_equal(one, other)


def test_our_public_functions_are_told_apart():
    tf = importlib.import_module("headrace.tensorflow")
    functions = [Dataset.range, Dataset.from_tensors, hr.TextLineDataset, tf.data.TextLineDataset]
    functions += [tf.split, tf.strings.split, tf.sin, tf.cos, tf.reduce_min, tf.reduce_max]
    digests = {provenance(Dataset.range(2).map(each)._plan, None) for each in functions}
    assert len(digests) == len(functions)


def test_a_tokenizer_counts_by_its_vocabulary():
    from tokenizers import Tokenizer, models

    def digest(*words):
        tokenizer = Tokenizer(models.WordLevel({w: n for n, w in enumerate(words)}, words[0]))
        rows = Dataset.from_tensor_slices(["a"]).map(lambda text: tokenizer.encode(text).ids)
        return provenance(rows._plan, None)

    assert digest("a", "b") == digest("a", "b") != digest("b", "a")


def test_what_cannot_be_examined_is_made_anew_unless_it_has_a_version(tmp_path):
    database = sqlite3.connect(":memory:")
    database.execute("create table t as select 1")

    def rows(**version):
        query = Dataset.from_generator(lambda: (n for (n,) in database.execute("select * from t")))
        return values(query.cache(tmp_path / "cache", **version))

    with pytest.warns(UserWarning, match=r"Connection.*version="):
        assert rows() == [1]
        database.execute("insert into t values (2)")
        assert rows() == [1, 2]
    assert rows(version="a") == [1, 2]
    database.execute("insert into t values (3)")
    assert (rows(version="a"), rows(version="b")) == ([1, 2], [1, 2, 3])


def test_a_version_does_not_stand_for_arrays(tmp_path):
    for n in 1, 2:
        rows = Dataset.from_tensor_slices([n]).map(lambda x: x)
        assert values(rows.snapshot(tmp_path, version=1)) == [n]
    with pytest.raises(TypeError, match="version"):
        rows.snapshot(tmp_path, version=1.5)


def test_a_cache_takes_its_digest_once(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(cache_file, "provenance", lambda *a: calls.append(1) or provenance(*a))
    rows = Dataset.range(3).cache(tmp_path / "cache")
    assert values(rows.repeat(2)) == 2 * values(rows)
    assert len(calls) == 1


def test_a_query_counts_but_a_signature_does_not():
    url = "https://host/rows?page={}&X-Amz-Date={}&X-Amz-Signature={}".format
    first, again, other = (named_files.unsigned(url(*parts)) for parts in ("1ab", "1cd", "2ab"))
    assert first == again != other


def test_a_state_loads_after_a_function_was_edited():
    with iter(Dataset.range(4).map(lambda n: n)) as before:
        next(before)
        with iter(Dataset.range(4).map(lambda n: -n)) as after:
            after.load_state_dict(json.loads(json.dumps(before.state_dict())))
            assert values(after) == [-1, -2, -3]


def test_a_function_that_reads_the_command_line_is_run_anew(tmp_path, monkeypatch):
    for factor in 1, 5:
        monkeypatch.setattr(sys, "argv", ["train.py", str(factor)])
        scaled = hr.Dataset.range(3).map(lambda n: n * int(sys.argv[1]))
        assert list(scaled.cache(tmp_path / "rows")) == [0, factor, 2 * factor]
