"""Decoding and encoding images. `tf.io` and `tf.image` both have these functions."""

import io
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace.image import arguments, colour, decoding, jpeg, libraries, pillow
from headrace.image.geometry import Box
from headrace.tensorflow import compat
from headrace.tensorflow.conversion import array, integers
from headrace.tensorflow.dtypes import as_dtype, int32, string, uint8
from headrace.tensorflow.wrapping import op

__all__ = [
    "decode_and_crop_jpeg", "decode_bmp", "decode_gif", "decode_image", "decode_jpeg", "decode_png",
    "decode_webp", "encode_jpeg", "encode_png", "extract_jpeg_shape", "is_jpeg",
]  # fmt: skip


def _bytes(contents: Any) -> bytes:
    if (found := array(contents, string)).ndim:
        raise ValueError(
            f"contents must be one file, got the shape {found.shape}; decode, then batch"
        )
    return found.item()  # type: ignore[no-any-return]


def _file(contents: Any, *kinds: str) -> decoding.File:
    file = decoding.read_header(_bytes(contents))
    if kinds and file.kind not in kinds:
        raise ValueError(f"contents is a {file.kind}; use tf.io.decode_image")
    return file


def _channels(file: decoding.File, channels: Any) -> int:
    count = arguments.channels(None if channels is None else int(channels))
    allowed = {"JPEG": (0, 1, 3), "GIF": (0, 3), "WebP": (0, 3, 4)}.get(file.kind, (count,))
    if count not in allowed:
        raise ValueError(f"channels must be one of {allowed} for a {file.kind}, got {count}")
    return count


def _is_fast(dct_method: Any) -> bool:
    return (
        arguments.choice("dct_method", dct_method, ("", *decoding.DCT_METHODS))
        != "INTEGER_ACCURATE"
    )


def _still(file: decoding.File, channels: Any, dtype: Any) -> Any:
    if file.kind == "WebP":  # As in TensorFlow, it always has an axis of frames.
        return _frames(file, channels, dtype)
    if isinstance(file, pillow.Picture) and file.is_animated:
        raise ValueError(f"contents is an animated {file.kind}; use tf.io.decode_image")
    return decoding.picture(file, _channels(file, channels), dtype)


def _frames(file: Any, channels: Any, dtype: Any) -> Any:
    count = _channels(file, channels)
    return np.stack([decoding.picture(frame, count, dtype) for frame in file.frames()])


@op
def decode_image(
    contents: Any, channels: Any = None, dtype: Any = uint8, expand_animations: Any = True
) -> Any:
    file, wanted = _file(contents), as_dtype(dtype).stored
    # Only a PNG is widened by its decoder. The bytes of the others are shifted.
    wide = np.uint16 if file.kind == "PNG" else np.uint8
    decoded = wanted if wanted in (np.uint8, np.float32) else wide
    if expand_animations and file.kind in ("GIF", "WebP"):
        pixels = _frames(file, channels, decoded)
    else:
        pixels = decoding.picture(file, _channels(file, channels), decoded)
    if pixels.dtype == wanted:
        return pixels
    return colour.convert_image_dtype(colour.convert_image_dtype(pixels, np.uint16), wanted)


@op
def decode_jpeg(
    contents: Any,
    channels: Any = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
) -> Any:
    """A file that is cut short is refused, even with `try_recover_truncated`."""
    file, is_fast = _file(contents, "JPEG", "PNG", "GIF", "WebP"), _is_fast(dct_method)
    if ratio not in (1, 2, 4, 8):
        raise ValueError(f"ratio must be 1, 2, 4 or 8, got {checks.brief(ratio)}")
    if not isinstance(file, jpeg.Jpeg):
        return _still(file, channels, np.uint8)
    count = _channels(file, channels)
    pixels = file.pixels(count, ratio, fast_dct=is_fast, fast_upsampling=not fancy_upscaling)
    return decoding.with_channels(pixels, count)


@op
def decode_and_crop_jpeg(
    contents: Any,
    crop_window: Any,
    channels: Any = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
) -> Any:
    file: Any = _file(contents, "JPEG")
    if len(window := integers(crop_window)) != 4:
        raise ValueError(f"crop_window must be [top, left, height, width], got {window}")
    box, count = Box(*window), _channels(file, channels)
    size = -(-file.height // ratio), -(-file.width // ratio)
    if not all(0 <= box[n] < box[n] + box[n + 2] <= size[n] for n in (0, 1)):
        raise ValueError(f"crop_window {window} does not lie within {size[0]} x {size[1]} pixels")
    if ratio != 1 or not fancy_upscaling:
        whole = decode_jpeg(contents, count, ratio, fancy_upscaling, dct_method=dct_method)
        return box.of(whole._value)
    return decoding.with_channels(file.cropped(box, count, _is_fast(dct_method)), count)


@op
def decode_png(contents: Any, channels: Any = 0, dtype: Any = uint8) -> Any:
    wanted = arguments.dtype(dtype, ("uint8", "uint16"))
    return _still(_file(contents, "JPEG", "PNG", "GIF", "WebP"), channels, wanted)


@op
def decode_bmp(contents: Any, channels: Any = 0) -> Any:
    return _still(_file(contents, "BMP"), channels, np.uint8)


@op
def decode_gif(contents: Any) -> Any:
    file = _file(contents, "GIF", "JPEG", "PNG")
    if file.kind in ("GIF", "WebP"):
        return _frames(file, 0, np.uint8)
    return _still(file, 0, np.uint8)[None]


@op
def decode_webp(contents: Any, channels: Any = 0, dtype: Any = uint8) -> Any:
    return _frames(_file(contents, "WebP"), channels, arguments.dtype(dtype, ["uint8"]))


@op
def extract_jpeg_shape(contents: Any, output_type: Any = int32) -> Any:
    file: Any = _file(contents, "JPEG")
    return np.array([file.height, file.width, file.components], as_dtype(output_type).stored)


@op
def is_jpeg(contents: Any) -> Any:
    return _bytes(contents).startswith(jpeg.SIGNATURE)


@op
def encode_jpeg(
    image: Any,
    format: str = "",
    quality: Any = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> Any:
    pixels = array(image, uint8)
    allowed = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}
    counts = allowed[arguments.choice("format", format, allowed)]
    if pixels.ndim != 3 or pixels.shape[2] not in counts or not pixels.size:
        raise ValueError(f"image needs three axes and {counts} channels, got {pixels.shape}")
    level = max(checks.integer("quality", int(quality), 0, 100), 1)
    picture = libraries.pillow("Image").fromarray(
        pixels if pixels.shape[2] == 3 else pixels[..., 0]
    )
    per_inch = 2.54 if arguments.choice("density_unit", density_unit, ("in", "cm")) == "cm" else 1
    picture.save(
        file := io.BytesIO(),
        "JPEG",
        quality=level,
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling and pixels.shape[2] == 3 else "4:4:4",
        dpi=(x_density * per_inch, y_density * per_inch),
        xmp=compat.as_bytes(xmp_metadata),
    )
    return file.getvalue()


@op
def encode_png(image: Any, compression: int = -1) -> Any:
    pixels = array(image)
    arguments.dtype(pixels.dtype, ("uint8", "uint16"))
    if pixels.ndim < 3 or pixels.shape[-1] > 4 or 0 in pixels.shape[-3:]:
        raise ValueError(f"image needs a height, a width and 1 to 4 channels, got {pixels.shape}")
    level = checks.integer("compression", compression, -1, 9)
    files = np.empty(pixels.shape[:-3], object)
    for place in np.ndindex(files.shape):
        files[place] = bytes(libraries.imagecodecs().png_encode(pixels[place].copy(), level))
    return files
