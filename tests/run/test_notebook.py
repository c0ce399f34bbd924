"""A dataset's table in a notebook."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from support import fail_on, no_leaked_threads, values

import headrace as hr
from headrace import Dataset
from headrace._core.notebook import table as notebook


def page(dataset):
    return ElementTree.fromstring(dataset._repr_html_())


def table(dataset):
    return [[cell.text or "" for cell in row] for row in page(dataset).iter("tr")]


def remarks(dataset):
    return " ".join(paragraph.text or "" for paragraph in page(dataset).iter("p"))


def test_types_and_first_rows():
    dataset = Dataset.from_tensor_slices(
        {"id": np.arange(9), "pair": (np.ones((9, 2, 4), np.uint8), list("abcdefghi"))}
    )
    rows = table(dataset)
    assert rows[:3] == [
        ["", "id", "pair[0]", "pair[1]"],
        ["", "int64[]", "uint8[2,4]", "str[]"],
        ["0", "0", "[[1, 1, 1, 1, 1, 1, …]]", "'a'"],
    ]
    assert [row[1] for row in rows[2:]] == list("01234")
    assert "length 9" in dataset._repr_html_()


def test_functions_run_only_for_the_rows_shown():
    calls = []
    dataset = Dataset.range(99).map(lambda n: calls.append(n) or np.float32(n), 4).prefetch(9)
    with no_leaked_threads():
        assert table(dataset)[1] == ["", "float32[]"]
    assert calls == [0, 1, 2, 3, 4]


def test_no_epoch_is_used_and_no_cache_written(tmp_path):
    def shuffled(name):
        return Dataset.range(4).cache(tmp_path / name).repeat(9).shuffle(50, seed=1)

    dataset = shuffled("shown")
    assert "Shuffles may be left out" in remarks(dataset)
    assert list(tmp_path.iterdir()) == []
    assert values(dataset) == values(shuffled("other"))


@pytest.mark.parametrize(
    "build",
    [
        lambda rows: Dataset.from_generator(lambda: rows),
        lambda rows: Dataset.from_generator(lambda: (n for n in rows)).map(abs).padded_batch(1),
        lambda rows: Dataset.range(1).flat_map(lambda _: Dataset.from_generator(lambda: rows)),
    ],
)
def test_a_generator_is_not_used_up(build):
    dataset = build(iter(range(9)))
    assert "reading from_generator might use them up" in remarks(dataset)
    assert np.ravel(values(dataset)).tolist() == list(range(9))


def test_a_stream_shows_only_its_types():
    dataset = Dataset.from_arrow(pa.table({"n": range(9)}).to_reader())
    assert table(dataset) == [["", "n"], ["", "int64[]"]]
    assert len(list(dataset)) == 9


def test_a_filter_that_passes_nothing_is_given_up(monkeypatch):
    monkeypatch.setattr(notebook, "_SECONDS", 0.05)
    assert "No element came" in remarks(Dataset.range(10**15).filter(lambda _: False))
    assert "It is empty" in remarks(Dataset.range(0))


def test_errors_are_shown_in_their_place():
    assert table(Dataset.range(3).map(fail_on(0, 2)))[2:] == [
        ["0", "RowError: bad row 0"],
        ["1", "1"],
        ["2", "RowError: bad row 2"],
    ]
    dataset = Dataset.range(2).filter(lambda _: True).assert_cardinality(3)
    assert "DataError: the expected_cardinality" in remarks(dataset)


def test_text_stays_text():
    text = "<script>a</script> &lt; $x$ \x1b\u202e"

    def fail(row):
        raise ValueError(text)

    good = Dataset.from_tensor_slices({text: [text]}, name=text)
    for dataset in good, good.map(fail):
        shown = page(dataset)
        assert {tag.tag for tag in shown.iter()} <= {"div", "p", "b", "table", "tr", "th", "td"}
        assert "mathjax_ignore" in shown.get("class")
        cells = list(itertools.chain(*table(dataset)))
        assert r"<script>a</script> &lt; $x$ \x1b\u202e" in cells[-1]


def test_wide_long_and_uneven_rows_give_a_small_page(tmp_path):
    wide = Dataset.from_tensors({f"c{n}": "x" * 10_000 for n in range(500)})
    assert len(wide._repr_html_()) < 10_000
    assert "470 more components" in remarks(wide)
    (tmp_path / "rows").write_text('{"a": 1}\n{"b": [1, null]}\n')
    assert table(hr.JsonLinesDataset(tmp_path / "rows"))[2:] == [
        ["0", "1", ""],
        ["1", "", "[1, None]"],
    ]
