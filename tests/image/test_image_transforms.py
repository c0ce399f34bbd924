"""Resizing, cropping and flipping, and every image function's arguments."""

import io
import math
import random

import numpy as np
import pytest
from PIL import Image
from test_image_decode import JPEG, RGB, encode, picture

import headrace as hr
from headrace.image.randomized import _random_box

PIXELS = np.array(RGB)


def seeded(seed=0):
    return np.random.default_rng(seed)


SIZES = [
    (180, 240),
    (400, 300),
    (150, 170),
    (90, 120),
    (60, 500),
    (400, 9),
    (16, 21),
    (7, 5),
    (1, 1),
]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "float64"])
def test_resize_agrees_with_pillow(size, dtype):
    limits = np.iinfo(dtype if "int" in dtype else "int8")
    pixels = seeded().integers(limits.min, limits.max + 1, (180, 240, 3)).astype(dtype)
    planes = [Image.fromarray(pixels[..., c].astype(np.float32)) for c in range(3)]
    expected = np.dstack([plane.resize(size[::-1], Image.BILINEAR) for plane in planes])
    error = hr.image.resize(pixels, size) - expected.astype(np.float64)
    assert np.abs(error).max() < (1.2 if "int" in dtype else 1e-3)  # Each pass rounds.
    assert size == (1, 1) or abs(error.mean()) < 0.3


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16"])
def test_flat_colours_stay_exact(dtype):
    colour = np.array([np.iinfo(dtype).min, 77, np.iinfo(dtype).max], dtype)
    for size in SIZES:
        assert (hr.image.resize(np.tile(colour, (180, 240, 1)), size) == colour).all()


def test_nan_reaches_only_its_neighbours():
    pixels = np.zeros((40, 40), np.float32)
    pixels[20, 20] = np.nan
    assert np.isnan(hr.image.resize(pixels, 40)).sum() == 1
    assert np.isnan(hr.image.resize(pixels, 20)).sum() == 4


def test_a_row_becomes_a_column_without_a_square_between():
    row = np.full((1, 65_500, 128), 9, np.uint8)
    assert (hr.image.resize(row, (65_500, 1)) == 9).all()


@pytest.mark.parametrize("width", [400, 333, 200, 143, 40])
@pytest.mark.parametrize("height", [8, 16])
def test_shrinking_does_not_alias(height, width):
    stripes = np.tile(np.array([0, 255], np.uint8), (8, 500))
    assert np.abs(hr.image.resize(stripes, (height, width))[:, 1:-1] - 127.5).max() < 16


def test_nearest_copies_labels():
    labels = seeded().integers(0, 1000, (12, 18)).astype(np.int32)
    expected = Image.fromarray(labels).resize((36, 4), Image.NEAREST)
    np.testing.assert_array_equal(hr.image.resize(labels, (4, 36), "nearest"), expected)


LAYOUTS = {
    "plain": lambda a: a,
    "reversed": lambda a: a[::-1, ::-1],
    "strided": lambda a: a[::2, ::3],
    "fortran": np.asfortranarray,
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
    "one column": lambda a: a[:, :1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (5,), (128,)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "float64"])
def test_results_are_fresh_arrays_of_the_same_kind(layout, channels, dtype):
    image = LAYOUTS[layout](seeded().integers(0, 256, (40, 33, *channels)).astype(dtype))
    plain = image.copy()
    calls = [
        (image.shape[:2], lambda a: hr.image.resize(a, a.shape[:2])),
        ((3, 2), lambda a: hr.image.resize(a, (3, 2))),
        ((50, 9), lambda a: hr.image.resize(a, (50, 9), "nearest")),
        (image.shape[:2], lambda a: hr.image.center_crop(a, a.shape[:2])),
        (image.shape[:2], lambda a: hr.image.random_flip_left_right(a, seeded(0))),
        (image.shape[:2], lambda a: hr.image.random_flip_left_right(a, seeded(2))),
    ]
    for size, call in calls:
        result = call(image)
        assert result.shape == (*size, *channels) and result.dtype == dtype
        assert result.flags.writeable and result.flags.c_contiguous
        assert not np.shares_memory(result, image)
        np.testing.assert_array_equal(result, call(plain))


def test_center_crop():
    np.testing.assert_array_equal(hr.image.center_crop(PIXELS, (40, 1)), PIXELS[2:42, 30:31])


@pytest.mark.parametrize("dtype", ["uint8", "int64", ">u2"])
def test_half_are_flipped(dtype):
    image, rng = PIXELS.astype(dtype), seeded()
    results = [hr.image.random_flip_left_right(image, rng) for _ in range(400)]
    flipped = sum(np.array_equal(result, image[:, ::-1]) for result in results)
    assert 160 < flipped < 240
    assert sum(np.array_equal(result, image) for result in results) == 400 - flipped


def model_box(height, width, rng):
    """RandomResizedCrop's rule with its default ranges, one draw at a time."""
    for _ in range(10):
        area = height * width * rng.uniform(0.08, 1)
        ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        rows, columns = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if rows <= height and columns <= width:
            return rng.randint(0, height - rows), rng.randint(0, width - columns), rows, columns
    rows, columns = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
    return (height - rows) // 2, (width - columns) // 2, rows, columns


@pytest.mark.parametrize("shape", [(375, 500), (400, 60), (9, 12), (10, 900)])
def test_distribution_of_boxes(shape):
    rng, model_rng, count = seeded(), random.Random(0), 5000
    ours = np.array([_random_box(*shape, (0.08, 1), (3 / 4, 4 / 3), rng) for _ in range(count)])
    model = np.array([model_box(*shape, model_rng) for _ in range(count)])
    assert (ours[:, :2] >= 0).all() and (ours[:, :2] + ours[:, 2:] <= shape).all()
    for left, right in zip(ours.T, model.T, strict=True):
        gaps = np.bincount(left, minlength=1000) - np.bincount(right, minlength=1000)
        assert np.abs(gaps.cumsum()).max() / count < 0.04  # Kolmogorov-Smirnov, p of about 0.001.


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(300, 300), (100, 120), (50, 50), (20, 24)])
def test_crop_shows_its_box_at_every_reduction(kind, size):
    data = encode(picture(375, 501).convert("RGB"), kind)
    whole = Image.open(io.BytesIO(data))
    for seed in range(5):
        top, left, rows, columns = _random_box(375, 501, (0.08, 1), (3 / 4, 4 / 3), seeded(seed))
        part = whole.crop((left, top, left + columns, top + rows))
        expected = np.array(part.resize(size[::-1], Image.BILINEAR))
        crop = hr.image.decode_random_resized_crop(data, size, seeded(seed))
        assert crop.flags.writeable and crop.flags.c_contiguous
        assert np.abs(crop.astype(int) - expected).mean() < (0.7 if kind == "PNG" else 4)


def test_reduction_keeps_the_detail_of_the_less_shrunk_axis():
    stripes = np.tile(np.array([0, 255], np.uint8), (256, 128))
    data = encode(Image.fromarray(stripes), "JPEG", quality=100)
    crop = hr.image.decode_random_resized_crop(
        data, (8, 256), seeded(), scale=(1, 1), ratio=(1, 1), channels=1
    )
    assert np.abs(crop[..., 0].astype(int) - stripes[:8]).max() < 4


ODD = [None, math.nan, 1.5, "8", True, -1, 10**400, object()]
BAD = {
    "data": [*ODD, [JPEG], np.array([JPEG], object)],
    "image": [
        *ODD,
        JPEG,
        PIXELS[None, None],
        PIXELS[:0],
        PIXELS[0, 0],
        np.zeros((3, 9, 224), "u1"),
    ],
    "size": [*ODD, 0, 20_000, (4, 0), (4, None), (4,), (4, 4, 3), (1, 70_000), np.ones((2, 2))],
    "rng": [*ODD, 0, np.random.RandomState(0)],
    "channels": [*ODD[1:], 2, 5],
    "dtype": [*ODD, np.int64, "pixels"],
    "method": [*ODD, "cubic"],
    "scale": [*ODD, (0, 1), (0.5, 0.1), (0.5, 2), (math.nan, 1), (None, 1), (1, 10**400), (1,)],
    "ratio": [*ODD, (0, 1), (2, 1), (1, math.inf), (-1, 1), ("1", "2")],
}
GOOD = {"data": JPEG, "image": PIXELS, "size": 4, "rng": seeded()}
SIGNATURES = {
    "decode": "data channels dtype",
    "resize": "image size method",
    "center_crop": "image size",
    "decode_random_resized_crop": "data size rng scale ratio channels",
    "random_flip_left_right": "image rng",
}


@pytest.mark.parametrize(
    ("function", "name"), [(f, name) for f, names in SIGNATURES.items() for name in names.split()]
)
def test_bad_arguments_are_named(function, name):
    good = {key: GOOD[key] for key in SIGNATURES[function].split() if key in GOOD}
    for value in BAD[name]:
        with pytest.raises((TypeError, ValueError), match=f"^{name} must"):
            getattr(hr.image, function)(**good | {name: value})


def test_arguments_that_do_not_suit_the_image():
    with pytest.raises(ValueError, match="size must fit in the image's 45 x 61"):
        hr.image.center_crop(PIXELS, 46)
    with pytest.raises(TypeError, match=r"image must be .* got int64"):
        hr.image.resize(PIXELS.astype(np.int64), 4)


METHODS = ["bilinear", "bicubic", "area", "nearest", "lanczos5"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float64"])
def test_a_batch_is_resized_like_its_images_and_integers_like_floats(method, antialias, dtype):
    limits = np.iinfo("int16" if dtype == "int16" else "uint8")
    batch = seeded().choice([limits.min, limits.max], (2, 9, 14, 6)).astype(dtype)
    for size in [(4, 5), (30, 3), (9, 40)]:
        result = hr.image.resize(batch, size, method, antialias=antialias)
        singly = [hr.image.resize(image, size, method, antialias=antialias) for image in batch]
        np.testing.assert_array_equal(result, np.stack(singly), strict=True)
        floats = hr.image.resize(batch, size, method, antialias=antialias, dtype=np.float32)
        expected = floats if dtype == "float64" else floats.clip(limits.min, limits.max)
        assert result.dtype == dtype and np.abs(result - expected).max() < 1.2


@pytest.mark.parametrize(("name", "axis"), [("left_right", 2), ("up_down", 1)])
def test_each_image_of_a_batch_is_flipped_by_itself(name, axis):
    batch = np.stack([PIXELS[:3, :4]] * 200)
    result = getattr(hr.image, f"random_flip_{name}")(batch, seeded())
    same, flipped = ((result == x).all(axis=(1, 2, 3)) for x in (batch, np.flip(batch, axis)))
    assert (same ^ flipped).all() and 70 < flipped.sum() < 130


def test_random_crop_reaches_every_offset_evenly():
    grid, rng = np.arange(24).reshape(4, 6, 1), seeded()
    crops = [hr.image.random_crop(grid, (3, 4, 1), rng) for _ in range(600)]
    corners, counts = np.unique([crop[0, 0, 0] for crop in crops], return_counts=True)
    assert corners.tolist() == [0, 1, 2, 6, 7, 8] and counts.min() > 70
    assert all((crop - crop[0, 0] == grid[:3, :4]).all() for crop in crops)


@pytest.mark.parametrize(
    ("name", "arguments", "ends"),
    [
        ("brightness", [0.2], (-0.2, 0.2)),
        ("hue", [0.2], (-0.2, 0.2)),
        ("contrast", [0.5, 2], (0.5, 2)),
        ("saturation", [0.5, 2], (0.5, 2)),
    ],
)
def test_random_adjustments_draw_one_uniform_amount(name, arguments, ends):
    batch = np.stack([PIXELS, PIXELS[::-1]]) / np.float32(255)
    result = getattr(hr.image, f"random_{name}")(batch, *arguments, seeded())
    expected = getattr(hr.image, f"adjust_{name}")(batch, seeded().uniform(*ends))
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_values_out_of_range_are_clipped_and_never_wrap():
    convert = hr.image.convert_image_dtype
    assert convert(np.array([-0.5, 1, 1.5]), np.uint8).tolist() == [0, 255, 255]
    assert convert(np.array([-300, 32767], np.int16), np.uint8).tolist() == [0, 255]
    for dtype in (np.int32, np.int64, np.uint64):
        assert convert(np.ones(1, np.float32), dtype)[0] > 0.999 * np.iinfo(dtype).max
