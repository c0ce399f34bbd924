"""Decoding, with Pillow as the independent decoder."""

import io
import struct
import subprocess
import sys
import tracemalloc
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps

import headrace as hr


def picture(height=45, width=61):
    rng = np.random.default_rng(0)
    coarse = Image.frombytes("CMYK", (7, 6), rng.bytes(7 * 6 * 4))
    return Image.fromarray(np.array(coarse.resize((width, height), Image.BICUBIC)))


def encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pillow(data, mode):
    return np.atleast_3d(Image.open(io.BytesIO(data)).convert(mode))


def chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def png(height, width, lines, depth=8, colour=0, interlace=0, extra=b""):
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace)
    body = extra + chunk(b"IDAT", zlib.compress(lines))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + body + chunk(b"IEND", b"")


def patched_frame(data, offset, replacement):
    at = data.index(b"\xff\xc0") + offset
    return data[:at] + replacement + data[at + len(replacement) :]


def interlaced(pixels):
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    parts = [pixels[y::down, x::across] for y, x, down, across in [*passes, (1, 0, 2, 1)]]
    lines = b"".join(b"\0" + row.tobytes() for part in parts if part.size for row in part)
    return png(*pixels.shape[:2], lines, colour=2, interlace=1)


def jpeg_411():
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    return cv2.imencode(".jpg", np.array(picture(64, 64).convert("RGB")), options)[1].tobytes()


RGBA = picture()
RGB, GREY = RGBA.convert("RGB"), RGBA.convert("L")
JPEG, PNG = encode(RGB, "JPEG"), encode(RGB, "PNG")
PROGRESSIVE = encode(RGB, "JPEG", progressive=True)
BETWEEN_SEGMENTS = JPEG.replace(b"\xff\xdb", b"\0\0junk\xff\xdb").replace(
    b"\xff\xda", b"\0\xff\xda"
)
JFIF_ZERO = JPEG.replace(b"JFIF\0\1\1", b"JFIF\0\0\0")
SAMSUNG = JPEG.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0")
FRAMES = {"save_all": True, "append_images": [RGB.rotate(180)]}
FILES = {
    "jpeg padded between segments": (BETWEEN_SEGMENTS, 3),
    "jpeg padded before its end": (JPEG[:-2] + bytes(100) + JPEG[-2:], 3),
    "jpeg padded with spaces": (JPEG[:-2] + b" " * 30 + b"\xff" + JPEG[-2:], 3),
    "jpeg padded between scans": (PROGRESSIVE.replace(b"\xff\xc4", bytes(20) + b"\xff\xc4"), 3),
    "jpeg of JFIF 0.00": (JFIF_ZERO, 3),
    "jpeg from Samsung": (SAMSUNG, 3),
    "webp": (encode(RGB, "WEBP"), 3),
    "webp lossless alpha": (encode(RGBA, "WEBP", lossless=True), 4),
    "webp animated": (encode(RGB, "WEBP", **FRAMES), 3),
    "gif": (encode(RGB, "GIF"), 3),
    "gif grey": (encode(GREY, "GIF", optimize=False), 3),
    "gif transparent": (encode(RGB.quantize(8), "GIF", transparency=2), 3),
    "gif animated": (encode(RGB, "GIF", **FRAMES), 3),
    "bmp": (encode(RGB, "BMP"), 3),
    "bmp grey": (encode(GREY, "BMP"), 1),
    "bmp 1 bit": (encode(GREY.convert("1"), "BMP"), 1),
    "bmp palette": (encode(RGB.quantize(20), "BMP"), 3),
    "jpeg": (JPEG, 3),
    "jpeg 4:4:4": (encode(RGB, "JPEG", subsampling=0), 3),
    "jpeg 4:1:1": (jpeg_411(), 3),
    "jpeg 4:4:1": (patched_frame(jpeg_411(), 11, b"\x14"), 3),
    "jpeg progressive": (PROGRESSIVE, 3),
    "jpeg restarts": (encode(RGB, "JPEG", restart_marker_rows=1), 3),
    "jpeg stored as RGB": (encode(RGB, "JPEG", keep_rgb=True), 3),
    "jpeg with a trailer": (JPEG + b"trailer", 3),
    "jpeg with fill bytes": (JPEG[:2] + b"\xff\xff" + JPEG[2:], 3),
    "jpeg with a thumbnail": (encode(RGB, "JPEG", comment=encode(GREY.reduce(9), "JPEG")), 3),
    "jpeg grey": (encode(GREY, "JPEG"), 1),
    "jpeg CMYK": (encode(Image.frombytes("CMYK", RGBA.size, RGBA.tobytes()), "JPEG"), 3),
    "jpeg YCCK": (simplejpeg.encode_jpeg(np.array(RGBA), 90, "CMYK", "420"), 3),
    "jpeg of one pixel": (encode(RGB.resize((1, 1)), "JPEG"), 3),
    "png": (PNG, 3),
    "png alpha": (encode(RGBA, "PNG"), 4),
    "png grey": (encode(GREY, "PNG"), 1),
    "png grey alpha": (encode(RGBA.convert("LA"), "PNG"), 2),
    "png 1 bit": (encode(GREY.convert("1"), "PNG"), 1),
    "png palette": (encode(RGB.quantize(200), "PNG"), 3),
    "png palette 2 bits": (encode(RGB.quantize(4), "PNG", bits=2), 3),
    "png palette alpha": (encode(RGB.quantize(16), "PNG", transparency=b"\x00\x80"), 4),
    "png colour key": (encode(RGB, "PNG", transparency=RGB.getpixel((3, 3))), 4),
    "png grey key": (encode(GREY, "PNG", transparency=GREY.getpixel((3, 3))), 2),
    "png interlaced": (interlaced(np.array(RGB)), 3),
    "png interlaced, tiny": (interlaced(np.array(RGB)[:2, :3]), 3),
    "png with a bad profile": (png(1, 2, b"\0ab", extra=chunk(b"iCCP", b"x\0\0junk")), 1),
    "png of over a chunk": (encode(picture(700, 600), "PNG", compress_level=1), 4),
}


@pytest.mark.filterwarnings("ignore:Palette images", "ignore:channels=1")
@pytest.mark.parametrize("name", FILES)
def test_agrees_with_pillow(name, capfd):
    data, own = FILES[name]
    for channels in (None, 0, 1, 3, 4):
        if channels == 1 and Image.open(io.BytesIO(data)).mode == "P":
            with pytest.raises(ValueError, match="palette_indices=True"):
                hr.image.decode(data, channels)
            continue
        pixels = hr.image.decode(data, channels)
        expected = pillow(data, ["L", "LA", "RGB", "RGBA"][(channels or own) - 1])
        if name == "gif transparent" and channels != 4:  # Black, as in TensorFlow.
            expected = expected & pillow(data, "RGBA")[..., 3:]
        assert pixels.shape == expected.shape and pixels.dtype == np.uint8
        assert pixels.flags.writeable and pixels.flags.c_contiguous
        error = np.abs(pixels.astype(int) - expected)
        if channels == 1:  # A JPEG's own grey is from before its colours were clipped.
            assert error.mean() < 1
        else:
            assert error.max() <= (1 if name.startswith("jpeg") else 0)
    crop = hr.image.decode_random_resized_crop(data, (3, 5), np.random.default_rng(0))
    assert crop.shape == (3, 5, 3) and crop.dtype == np.uint8
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("colour", "samples"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_sixteen_bits(colour, samples):
    values = np.random.default_rng(0).integers(0, 2**16, (5, 7, samples)).astype(">u2")
    data = png(5, 7, b"".join(b"\0" + row.tobytes() for row in values), 16, colour)
    np.testing.assert_array_equal(hr.image.decode(data, dtype=np.uint16), values)
    np.testing.assert_array_equal(hr.image.decode(data), values >> 8)
    np.testing.assert_allclose(hr.image.decode(data, dtype="float32"), values / 65535, rtol=1e-6)


@pytest.mark.parametrize("depth", [1, 2, 4, 8, 16])
def test_a_transparent_grey_at_every_depth(depth):
    lines = b"\0" + ((2**depth - 1) << (32 - depth)).to_bytes(4)[: -(-depth // 4)]
    data = png(1, 2, lines, depth, extra=chunk(b"tRNS", (2**depth - 1).to_bytes(2)))
    assert hr.image.decode(data).tolist() == [[[255, 0], [0, 255]]]


@pytest.mark.parametrize(("colour", "samples"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_the_fast_path_for_png_has_libpng_s_pixels_and_errors(colour, samples, monkeypatch):
    rng, files = np.random.default_rng(0), []
    for number in range(150):
        lines = rng.integers(0, 256, (9, 1 + (1 + number % 7) * samples), np.uint8)
        lines[:, 0] = rng.integers(0, 5, 9)  # Each row's filter.
        stream = bytearray(zlib.compress(lines.tobytes(), number % 3))
        if number % 5 == 1:
            stream[rng.integers(len(stream))] ^= 1 << rng.integers(8)
        elif number % 5 == 2:
            stream = stream[: -rng.integers(1, 6)] if number % 2 else stream + b"x"
        empty = png(9, 1 + number % 7, b"", colour=colour)
        parts = chunk(b"IDAT", bytes(stream[:9])) + chunk(b"IDAT", bytes(stream[9:]))
        files.append(empty[:33] + parts + empty[-12:])

    def outcome(data):
        try:
            return hr.image.decode(data).tolist()
        except hr.DataError as error:
            return str(error)

    calls, libpng = [], imagecodecs.png_decode
    monkeypatch.setattr(imagecodecs, "png_decode", lambda data: calls.append(1) or libpng(data))
    fast = [outcome(data) for data in files]
    assert 30 < len(calls) <= 60
    monkeypatch.setattr(hr.image.png.Png, "_decode_plain", lambda *_: None)
    assert fast == [outcome(data) for data in files]


@pytest.mark.parametrize(("colour", "samples"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_flat_areas_have_libpng_s_pixels(colour, samples):
    rng = np.random.default_rng(0)
    for width in range(14, 70):
        shape = (9, 1 + width * samples)
        lines = rng.integers(0, 256, shape, np.uint8) * (rng.random(shape) < 0.03 / samples)
        lines[:, 0] = 4  # Paeth's filter.
        data = png(9, width, lines.tobytes(), colour=colour)
        assert hr.image.decode(data).tobytes() == imagecodecs.png_decode(data).tobytes()


def test_libpng_s_warnings_are_kept_from_the_log_only_for_our_files(caplog):
    data = DAMAGED["png of too many rows"]
    with pytest.raises(hr.DataError, match="Too much image data"):
        hr.image.decode(data)
    assert not caplog.records
    imagecodecs.png_decode(data)
    assert "Too much image data" in caplog.text


def test_wider_dtypes_span_their_range():
    data = png(1, 2, b"\0\x00\xff")
    assert hr.image.decode(data, dtype=np.uint16).ravel().tolist() == [0, 65535]
    floats = hr.image.decode(data, dtype=np.float32)
    assert floats.dtype == np.float32 and floats.ravel().tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_exif_orientation_is_ignored(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = hr.image.decode(encode(RGB, kind, exif=exif))
    np.testing.assert_array_equal(turned, hr.image.decode(encode(RGB, kind)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", [None, *range(10)])
def test_exif_transpose_agrees_with_pillow(kind, orientation):
    exif = Image.Exif()
    exif.update({} if orientation is None else {0x0112: orientation})
    data = encode(RGB, kind, **({"exif": exif} if exif else {}))
    upright = hr.image.decode(data, exif_transpose=True)
    np.testing.assert_array_equal(upright, ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert upright.flags.c_contiguous


def test_a_damaged_exif_block_counts_only_if_it_is_asked_for():
    data = encode(RGB, "JPEG", exif=b"Exif\0\0not a table")
    np.testing.assert_array_equal(hr.image.decode(data), hr.image.decode(JPEG))
    with pytest.raises(hr.DataError, match="without exif_transpose"):
        hr.image.decode(data, exif_transpose=True)


LABELS = np.array([[0, 1, 2], [2, 2, 0]], np.uint8)


@pytest.mark.parametrize(
    ("kind", "options"), [("PNG", {}), ("PNG", {"bits": 8}), ("GIF", {}), ("BMP", {})]
)
def test_palette_masks(kind, options):
    mask = Image.fromarray(LABELS)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    data = encode(mask, kind, **options)
    with pytest.raises(ValueError, match="palette_indices"):
        hr.image.decode(data, channels=1)
    for dtype in (np.uint8, np.uint16, np.float32):
        labels = hr.image.decode(data, 1, dtype, palette_indices=True)
        np.testing.assert_array_equal(labels, LABELS[..., None].astype(dtype), strict=True)


@pytest.mark.filterwarnings("error")
def test_masks_that_are_grey_or_coloured():
    grey, deep = Image.fromarray(LABELS), Image.fromarray(LABELS * np.uint16(300))
    for data in (encode(grey, "PNG"), encode(grey.convert("P"), "PNG"), encode(grey, "BMP")):
        for options in ({"palette_indices": True}, {"channels": 1}):
            np.testing.assert_array_equal(hr.image.decode(data, **options)[..., 0], LABELS)
    data = encode(deep, "PNG")
    assert hr.image.decode(data, dtype=np.uint16, palette_indices=True).max() == 600
    with pytest.raises(hr.DataError, match=r"dtype=np\.uint16"):
        hr.image.decode(data, palette_indices=True)
    with pytest.raises(hr.DataError, match="holds colours"):
        hr.image.decode(PNG, palette_indices=True)
    with pytest.raises(ValueError, match="channels must be"):
        hr.image.decode(data, 3, palette_indices=True)


def test_padding_of_any_length_after_any_scan_changes_no_pixel():
    for side in range(8, 45):
        data = encode(RGB.crop((0, 0, side, side)), "JPEG", quality=side * 2)
        expected = hr.image.decode(data)
        for length in (1, 2, 3, 7, 8, 9, 600):
            padded = data[:-2] + bytes(length) + data[-2:]
            np.testing.assert_array_equal(hr.image.decode(padded), expected)


@pytest.mark.parametrize(
    "name",
    [
        "jpeg from Samsung",
        "jpeg of JFIF 0.00",
        "jpeg padded before its end",
        "jpeg padded between segments",
    ],
)
def test_crops_of_untidy_files_are_those_of_the_clean_one(name):
    for seed in range(8):
        untidy, clean = (
            hr.image.decode_random_resized_crop(data, 9, np.random.default_rng(seed))
            for data in (FILES[name][0], JPEG)
        )
        np.testing.assert_array_equal(untidy, clean)


@pytest.mark.parametrize("name", ["webp", "webp animated", "gif animated", "bmp palette"])
def test_changed_headers_give_an_image_or_a_data_error(name):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(200):
        data = bytearray(FILES[name][0])
        data[rng.integers(40)] = rng.integers(8)
        try:
            assert hr.image.decode(data, 3).shape[2] == 3
        except hr.DataError:
            refused += 1
    assert refused > 10


def test_tensorflow_s_other_names_lead_to_ours():
    with pytest.raises(AttributeError, match=r"use hr\.image\.decode\(data, channels\)"):
        hr.image.decode_jpeg(JPEG)
    with pytest.raises(AttributeError, match=r"use hr\.image\.random_crop"):
        hr.image.stateless_random_crop(JPEG)


@pytest.mark.parametrize(
    "wrap",
    [bytearray, memoryview, lambda b: np.frombuffer(b, np.uint8), lambda b: np.array(b, object)],
)
def test_other_holders_of_bytes(wrap):
    np.testing.assert_array_equal(hr.image.decode(wrap(JPEG)), hr.image.decode(JPEG))


@pytest.mark.parametrize(
    "name", ["jpeg", "jpeg progressive", "jpeg CMYK", "png palette", "webp", "gif", "bmp palette"]
)
def test_every_truncation_is_refused(name, capfd):
    data = FILES[name][0]
    after_pixels = {"gif": 2, "bmp palette": 3}.get(name, 0)
    for length in range(len(data) - after_pixels):
        with pytest.raises(hr.DataError):
            hr.image.decode(data[:length])
    assert capfd.readouterr().err == ""


DAMAGED = {
    "jpeg closed early": JPEG[:-200] + b"\xff\xd9",
    "jpeg with a hole": JPEG[:-300] + JPEG[-100:],
    "jpeg taller than its data": patched_frame(JPEG, 5, b"\x01\x00"),
    "jpeg of no rows": patched_frame(JPEG, 5, b"\0\0"),
    "jpeg of 12 bits": patched_frame(JPEG, 4, b"\x0c"),
    "jpeg lossless": patched_frame(JPEG, 1, b"\xc3"),
    "png checksum": PNG[:100] + bytes([PNG[100] ^ 1]) + PNG[101:],
    "png of too few rows": png(3, 2, b"\0ab\0cd"),
    "png of too many rows": png(1, 2, b"\0ab" * 10**5),
    "png of no rows": png(0, 2, b""),
    "png filter": png(1, 2, b"\5ab"),
    "png depth": png(1, 2, b"\0ab", depth=7),
    "png without its palette": png(1, 2, b"\0\0\0", colour=3),
    "png beyond its palette": png(1, 2, b"\0\0\1", colour=3, extra=chunk(b"PLTE", b"abc")),
    "png stream": png(1, 2, b"\0ab", extra=chunk(b"IDAT", b"junk")),
    "png colour key": png(1, 2, b"\0ab", extra=chunk(b"tRNS", b"a")),
    "png critical chunk": png(1, 2, b"\0ab", extra=chunk(b"WHAT", b"")),
    "png checksum after the pixels": PNG[:-1] + b"x",
    "png without pixels": PNG[:33] + PNG[-12:],
    "jpeg padded and closed early": BETWEEN_SEGMENTS[:-200] + b"\xff\xd9",
    "jpeg of JFIF 0.00 with a hole": JFIF_ZERO[:-300] + JFIF_ZERO[-100:],
    "jpeg from Samsung, closed early": SAMSUNG[:-200] + b"\xff\xd9",
    "jpeg whose end is zeroed": JPEG[:-200] + bytes(5000) + b"\xff\xd9",
    "jpeg with more data than pixels": JPEG[:-2] + JPEG[-200:],
    "tiff": encode(RGB, "TIFF"),
    "webp without pixels": b"RIFF\4\0\0\0WEBP",
    "gif without pixels": b"GIF89a\2\0\2\0\0\0\0;",
    "text that starts like a bmp": b"BMW and other cars, listed by the year of their making",
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_refused_quietly(name, capfd):
    with pytest.raises(hr.DataError, match="ignore_errors"):
        hr.image.decode(DAMAGED[name])
    with pytest.raises(hr.DataError, match="ignore_errors"):
        hr.image.decode_random_resized_crop(DAMAGED[name], 2, np.random.default_rng(0))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["jpeg", "jpeg progressive", "jpeg YCCK", "jpeg restarts"])
def test_changed_bytes_give_an_image_or_a_data_error(name, capfd):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(500):
        data = bytearray(FILES[name][0])
        data[rng.integers(len(data))] = rng.integers(256)
        try:
            assert hr.image.decode_random_resized_crop(data, 4, rng).shape == (4, 4, 3)
        except hr.DataError:
            refused += 1
    assert refused > 50
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "data",
    [
        patched_frame(JPEG, 5, struct.pack(">HH", 11_586, 11_586)),
        png(11_586, 11_586, b""),
        png(1, 2**32 - 1, b""),
        FILES["gif"][0][:6] + struct.pack("<HH", 11_586, 11_586) + FILES["gif"][0][10:],
        FILES["bmp"][0][:18] + struct.pack("<II", 70_000, 9) + FILES["bmp"][0][26:],
    ],
    ids=["jpeg", "png", "wide png", "gif", "bmp"],
)
def test_pixel_limit_comes_before_allocation(data):
    tracemalloc.start()
    try:
        with pytest.raises(hr.DataError, match="limit of 134,217,728 pixels"):
            hr.image.decode(data)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_missing_extra_gives_the_command():
    missing = "sys.modules['simplejpeg'] = None"
    program = f"import sys, headrace; {missing}; headrace.image.decode({JPEG!r})"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'headrace[image]'" in result.stderr


@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
def test_pipeline_skips_damage_and_resumes_with_any_number_of_threads():
    def load(data, rng):
        crop = hr.image.decode_random_resized_crop(data, 16, rng)
        return hr.image.random_flip_left_right(crop, rng)

    def pipeline(calls):
        files = hr.Dataset.from_indexable([JPEG, JPEG[:-50], PNG] * 6)
        return files.random_map(load, seed=1, num_parallel_calls=calls).ignore_errors().batch(4)

    expected = list(pipeline(None))
    assert np.shape(expected) == (3, 4, 16, 16, 3)
    with iter(pipeline(3)) as first, iter(pipeline(3)) as second:
        start = next(first)
        second.load_state_dict(first.state_dict())
        np.testing.assert_array_equal([start, *second], expected)
