"""Decoding part of a JPEG gives the pixels, and the errors, of decoding all of it."""

import numpy as np
import pytest
from PIL import Image
from test_image_decode import FILES, encode, picture

import headrace as hr
from headrace._core.data import _native
from headrace.image.geometry import Box
from headrace.image.jpeg import Jpeg


def grainy(height=150, width=203):
    grain = np.random.default_rng(0).integers(-40, 41, (height, width, 3))
    grain[:, : width // 2] = 0
    return Image.fromarray(
        (np.array(picture(height, width))[..., :3] + grain).clip(0, 255).astype("u1")
    )


PHOTO = grainy()
# From black to white so gently that an optimised table has no code for a large step.
RAMP = Image.linear_gradient("L").resize((203, 150)).rotate(90).convert("RGB")
CUT = {
    "4:2:0": encode(PHOTO, "JPEG"),
    "4:2:2": encode(PHOTO, "JPEG", subsampling=1),
    "4:4:4 with full blocks": encode(PHOTO, "JPEG", subsampling=0, quality=100),
    "worst quality": encode(PHOTO, "JPEG", quality=1),
    "optimised": encode(PHOTO, "JPEG", optimize=True, quality=95),
    "optimised ramp": encode(RAMP, "JPEG", optimize=True, quality=100),
    "grey": encode(PHOTO.convert("L"), "JPEG"),
    "grey with sampling factors": encode(PHOTO.convert("L"), "JPEG", subsampling=2),
    "CMYK": encode(PHOTO.convert("CMYK"), "JPEG"),
    "restarts each row": encode(PHOTO, "JPEG", restart_marker_rows=1),
    "restarts within rows": encode(PHOTO, "JPEG", restart_marker_blocks=3),
    **{
        name: FILES[f"jpeg {name}"][0]
        for name in [
            "4:1:1",
            "4:4:1",
            "YCCK",
            "stored as RGB",
            "with a trailer",
            "with a thumbnail",
        ]
    },
}
WHOLE = {name: FILES[f"jpeg {name}"][0] for name in ["progressive", "with fill bytes"]}


def boxes(file, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        rows, columns = (int(side ** rng.random()) for side in (file.height, file.width))
        top, left = rng.integers([file.height - rows + 1, file.width - columns + 1]).tolist()
        for at in left, 0, file.width - columns:
            yield Box(top, at, rows, columns)


@pytest.mark.parametrize("reduction", [1, 2, 4, 8])
@pytest.mark.parametrize("name", CUT | WHOLE)
def test_a_part_has_the_pixels_of_the_whole(name, reduction):
    data = (CUT | WHOLE)[name]
    file = Jpeg(data)
    assert (_native.cut_jpeg(data, 20, 20, 30, 30, 1) is not None) == (name in CUT)
    whole = file.pixels(3, reduction)
    for box in boxes(file, 100):
        if min(box.rows, box.columns) >= reduction:
            np.testing.assert_array_equal(file.part(box, 3, reduction), box.of(whole, reduction))


def outcome(decode):
    try:
        return decode().tobytes()
    except hr.DataError as error:
        return str(error)


@pytest.mark.parametrize("name", ["4:2:0", "optimised", "restarts within rows"])
def test_damage_anywhere_has_the_same_outcome(name):
    rng, box, outcomes = np.random.default_rng(0), Box(20, 60, 40, 70), []
    for _ in range(600):
        damaged = bytearray(CUT[name])
        at = int(rng.integers(3, rng.choice([700, len(damaged)])))
        damaged[at : at + int(rng.integers(3))] = rng.bytes(int(rng.integers(3)))
        try:
            file = Jpeg(bytes(damaged))
        except hr.DataError:
            continue
        if 60 < file.height < 1000 and 130 < file.width < 1000:
            outcomes.append(outcome(lambda f=file: f.part(box, 3, 1)))
            assert outcomes[-1] == outcome(lambda f=file: box.of(f.pixels(3)))
    errors = sum(isinstance(found, str) for found in outcomes)
    assert 100 < errors < len(outcomes) - 100
