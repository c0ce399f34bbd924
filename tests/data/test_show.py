"""`Dataset.show`."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import headrace as hr

PICTURES = np.random.default_rng(0).integers(0, 256, (5, 9, 12, 3), np.uint8)


def pictures_in(sheet):
    contents = map(base64.b64decode, re.findall(r';base64,([^"]*)', sheet._repr_html_()))
    return np.array([Image.open(io.BytesIO(content)) for content in contents])


def as_file(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.mark.parametrize(
    "form",
    [lambda x: x, lambda x: x / 255, lambda x: x.transpose(2, 0, 1) / 127.5 - 1, as_file],
    ids=["uint8", "float", "channels-first", "encoded"],
)
@pytest.mark.parametrize("batch", [None, 2])
def test_pictures_come_with_their_labels_and_origins(form, batch):
    rows = hr.Dataset.from_tensor_slices((PICTURES, list("abcde")), name="pets")
    rows = rows.map(lambda picture, label: {"image": form(picture), "label": label})
    sheet = (rows.batch(batch) if batch else rows).show(3)
    assert pictures_in(sheet) == pytest.approx(PICTURES[:3].astype(float), abs=3)
    assert re.findall(r"label (\w)", repr(sheet)) == ["a", "b", "c"]
    assert re.findall(r"pets, row (\d)", repr(sheet)) == ["0", "1", "2"]


def test_each_class_of_a_mask_has_a_colour():
    mask = np.repeat(np.array([0, 1, 2, 255], np.uint8), 16).reshape(8, 8)
    sheet = hr.Dataset.from_tensors(mask).show()
    colours = pictures_in(sheet)[0, ::2, 0].astype(int)
    assert "classes 0, 1, 2, 255" in repr(sheet)
    assert np.abs(np.diff(colours, axis=0)).sum(1).min() > 100


def test_a_batch_of_token_rows_is_no_picture():
    sheet = hr.Dataset.from_tensor_slices(np.ones((16, 16), int)).batch(16).show(2)
    assert repr(sheet).count("int64[16] ") == 2


def test_text_stays_text_and_errors_are_shown(tmp_path):
    def row(n):
        if n == 1:
            raise ValueError("<i>bad")
        return {"<u>": "<script>é\x1b[0m\ud800"}

    sheet = hr.Dataset.range(3).map(row).show(path=tmp_path / "sheet.html")
    page = (tmp_path / "sheet.html").read_text("utf-8")
    assert page.count("&lt;u&gt;</b> &lt;script&gt;é") == 2
    assert "ValueError: &lt;i&gt;bad" in page
    assert "\x1b" not in repr(sheet)


def test_it_shows_the_next_epoch_without_using_it_up():
    rows = hr.Dataset.range(50).shuffle(50)
    shown = list(map(int, re.findall(r"row (\d+)", repr(rows.show()))))
    assert shown == list(rows)[:16]
