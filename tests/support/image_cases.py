"""Calls of tf.image and of Keras's image layers, whose results tests/image/recorded.npz holds.

Each is an expression, which is evaluated with either library as `image` and `layers`. To record
them again, in the benchmarks' environment: `python tests/support/image_cases.py`.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

RECORDED = Path(__file__).parents[1] / "image" / "recorded.npz"
DRAWS, QUANTILES = 2000, np.linspace(0, 1, 41)
METHODS = ["bilinear", "bicubic", "area", "nearest"]
METHODS += ["lanczos3", "lanczos5", "gaussian", "mitchellcubic"]
BOX_FORMATS = ["xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw"]
BOX_FORMATS += ["rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh"]

_rng = np.random.RandomState(0)  # Its stream never changes.
_bytes = _rng.randint(0, 256, (2, 9, 12, 3)).astype(np.uint8)
INPUTS = {
    "np": np,
    "batch": _bytes,
    "byte": _bytes[0],
    "rgb": _bytes[0].astype(np.float32),
    "unit": _bytes[1].astype(np.float32) / 255,
    "signed": _bytes[1].astype(np.float32) / 127.5 - 1,
    "grey": _bytes[0, ..., :1].astype(np.float32),
    "deep": _rng.randint(0, 2**16, (4, 5, 3)).astype(np.uint16),
    "mask": _rng.randint(0, 9, (9, 12, 1)).astype(np.uint8),
    "line": np.arange(26, dtype=np.float32).reshape(1, 26, 1),
}

# `resize` here is TensorFlow's: it gives float32, and does not antialias unless asked.
FUNCTIONS = [
    *(
        f"resize(grey, {size}, {method!r}, antialias={antialias})"
        for method in METHODS
        for size in [(4, 5), (13, 7), (2, 19)]
        for antialias in (False, True)[: 1 if method == "nearest" else 2]
    ),
    *(f"resize(batch, (5, 4), {method!r})" for method in METHODS[:4]),
    *(f"resize(line, (1, {width}), 'nearest')" for width in range(1, 60, 2)),
    "resize(deep, (3, 7))",
    "resize(grey, (7, 7), preserve_aspect_ratio=True)",
    "resize(grey, (5, 40), preserve_aspect_ratio=True)",
    *(f"image.resize_with_pad(grey, {h}, {w})" for h, w in [(7, 7), (5, 14), (16, 13), (9, 12)]),
    "image.resize_with_pad(batch, 6, 5, 'nearest')",
    "image.resize_with_pad(byte, 4, 8, 'bicubic', True)",
    *(f"image.resize_with_crop_or_pad(batch, {h}, {w})" for h, w in [(4, 15), (12, 5), (9, 12)]),
    *(f"image.central_crop(batch, {share})" for share in (0.1, 0.5, 0.7, 0.875, 1.0)),
    "image.crop_to_bounding_box(byte, 1, 2, 8, 3)",
    "image.pad_to_bounding_box(batch, 1, 2, 11, 14)",
    *(f"image.flip_{way}({x})" for way in ("left_right", "up_down") for x in ("grey", "batch")),
    *(f"image.rot90({x}, {k})" for x in ("mask", "batch") for k in (-1, 0, 1, 2, 7)),
    *(
        f"image.convert_image_dtype({x}[:3], np.{dtype}, saturate=True)"
        for x in ("byte", "deep", "unit")
        for dtype in ("uint8", "uint16", "int16", "int32", "float16", "float32", "float64")
    ),
    "image.convert_image_dtype(unit, np.uint8)",
    "image.convert_image_dtype(signed * 2, np.uint8, saturate=True)",
    "image.convert_image_dtype(signed * 2, np.int8, saturate=True)",
    *(f"image.rgb_to_grayscale({x})" for x in ("batch", "unit", "deep")),
    *(f"image.per_image_standardization({x})" for x in ("batch", "grey", "grey * 0 + 3")),
    *(
        f"image.extract_patches(batch[..., :2], [1, {size}, 1], [1, {step}, 1], [1, {rate}, 1], "
        f"{padding!r})"
        for size, step, rate in [
            ("3, 4", "3, 4", "1, 1"),
            ("2, 3", "4, 5", "2, 3"),
            ("10, 1", "9, 7", "1, 1"),
        ]
        for padding in ("VALID", "SAME")
    ),
    *(
        f"image.adjust_{what}({x}, {amount})"
        for what, amounts in {
            "brightness": (-0.3, 0.2),
            "contrast": (0.4, 2.5),
            "saturation": (0.0, 0.5, 3.0),
            "hue": (-0.9, 0.08, 0.5),
        }.items()
        for amount in amounts
        for x in ("batch[:, :2]", "unit[:2]", "rgb[:2]", "signed[:2]", "deep[:2]")
    ),
]

# A factor whose ends are equal leaves nothing to chance.
_WARPS = [
    "RandomRotation((0.07, 0.07)",
    "RandomZoom((0.9, 0.9), (-0.37, -0.37)",
    "RandomTranslation((-0.31, -0.31), (0.93, 0.93)",
]
# Each is called on the dict of `rgb` and `mask`.
LAYERS = [
    *(
        f"{warp}, fill_mode={mode!r}, interpolation={interpolation!r}, fill_value=7.0)"
        for warp in _WARPS
        for mode in ("reflect", "wrap", "nearest", "constant")
        for interpolation in ("bilinear", "nearest")
    ),
    "RandomZoom((0.3, 0.3))",
    "RandomBrightness((0.2, 0.2))",
    "RandomBrightness((-0.5, -0.5), value_range=(20, 200))",
    "RandomContrast((0.0, 0.0), value_range=(20, 200))",
    *(f"Resizing(5, 7, {method!r})" for method in METHODS[:4]),
    "Resizing(4, 5, antialias=True)",
    *(f"Resizing({size}, crop_to_aspect_ratio=True)" for size in ("5, 4", "3, 10")),
    *(f"Resizing({size}, pad_to_aspect_ratio=True, fill_value=3)" for size in ("7, 4", "3, 10")),
    *(f"CenterCrop({size})" for size in ("4, 5", "9, 3", "11, 4", "4, 14")),
    *(f"RandomCrop({size})" for size in ("9, 5", "11, 4", "4, 14")),
]
ON_ARRAYS = [
    "Rescaling(1 / 127.5, -1)(batch)",
    "Rescaling([1, 2, 3], [0.5, 0, -1])(byte)",
    "Resizing(5, 4)(batch)",
    "Resizing(5, 4, data_format='channels_first')(rgb.transpose(2, 0, 1))",
    "Pipeline([Resizing(7, 7), CenterCrop(4, 5), Rescaling(0.5)])(rgb)",
]
# Each gets boxes in the format that fills its blank.
BOXES = [
    *(("Resizing(18, 6, bounding_box_format={!r})", format) for format in BOX_FORMATS),
    *(("CenterCrop(5, 4, bounding_box_format={!r})", format) for format in BOX_FORMATS),
    ("RandomTranslation((0.2, 0.2), (-0.4, -0.4), bounding_box_format={!r})", "xywh"),
    ("RandomRotation((0.07, 0.07), bounding_box_format={!r})", "xyxy"),
]
# The quantiles of `statistics`, over many draws on `scene()`.
DISTRIBUTIONS = [
    "RandomFlip()",
    "RandomFlip('horizontal')",
    "RandomFlip('vertical')",
    "RandomCrop(6, 8)",
    "RandomRotation(0.1)",
    "RandomRotation((0.3, -0.05))",
    "RandomZoom(0.3)",
    "RandomZoom((-0.5, 0.1), 0.2)",
    "RandomTranslation(0.2, (0, 0.3))",
    "RandomBrightness(0.3)",
    "RandomContrast(0.4)",
    "RandomContrast((0.2, 0.6))",
    "RandAugment()",
    "RandAugment(num_ops=1, factor=(0.2, 0.9))",
]
# Those of RandAugment's operations that `factor=(0.3, 0.3)` fixes, in one direction or both.
OPERATIONS = ["random_shear", "random_translation", "random_rotation", "random_brightness"]
OPERATIONS += ["random_color_degeneration", "random_sharpness", "random_posterization"]
OPERATIONS += ["auto_contrast", "equalization"]
FOLDERS = [
    "",
    "color_mode='grayscale'",
    "color_mode='rgba', interpolation='bicubic', label_mode='categorical'",
    "interpolation='nearest', label_mode='binary'",
    "interpolation='area', crop_to_aspect_ratio=True",
    "pad_to_aspect_ratio=True, data_format='channels_first'",
]


def boxes(format):
    """The last lies in a corner, and leaves the image."""
    values = np.array([[3, 2, 7, 6], [5, 3, 6, 8], [0, 0.25, 0.25, 0.5]], np.float32)
    return {"boxes": values / 16 if "rel" in format else values, "labels": np.array([4, 5, 6])}


def scene():
    down, across = np.mgrid[:16, :20].astype(np.float32)
    return np.dstack([40 + 9 * down, 30 + 8 * across, 60 + 0.4 * down * across])


def statistics(images):
    return np.hstack([images[:, 2, 3], images[:, -2, -4], images.std(axis=(1, 2))])


def write_folder(folder):
    """Lossless files, since JPEG encoders differ."""
    names = ["b/1.png", "a/2.BMP", "a/deeper/3.gif", "b/4.PNG", "a/notes.txt", "b/5.webp"]
    for number, name in enumerate(names):
        picture, path = Image.fromarray(_bytes[number % 2, number:]), Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        file = io.BytesIO()
        if "gif" in name:
            picture = Image.fromarray(np.array(picture)[..., 0])
            picture.putpalette(_bytes.tobytes()[:384] * 2)
        picture.save(file, path.suffix[1:].replace("txt", "png"))
        path.write_bytes(file.getvalue())


def load_folder(load, folder, options):
    """TensorFlow reads a GIF only as RGB, so other modes leave out its class."""
    classes = "class_names=['b'], " if "color_mode" in options else ""
    return eval(
        f"load(folder, image_size=(5, 4), shuffle=False, verbose=False, {classes}{options})"
    )


def record():
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    names = INPUTS | vars(keras.layers) | {"image": tf.image, "resize": tf.image.resize}

    def in_pipeline(layer, inputs, count=1):
        """Where users of tf.data call them; called eagerly, some keep integers."""
        rows = tf.data.Dataset.from_tensors(inputs).repeat(count).map(layer)
        return list(rows.as_numpy_iterator())

    results = {case: eval(case, names) for case in FUNCTIONS}
    for case in ON_ARRAYS:
        layer, _, argument = case.partition(")(")
        results[case] = in_pipeline(eval(layer + ")", names), eval("(" + argument, names))[0]
    for case in LAYERS:
        inputs = {"images": INPUTS["rgb"], "segmentation_masks": INPUTS["mask"]}
        results |= {f"{case} {key}": value for key, value in eval(case, names)(inputs).items()}
    for template, format in BOXES:
        case, inputs = (
            template.format(format),
            {"images": INPUTS["rgb"], "bounding_boxes": boxes(format)},
        )
        moved = eval(case, names)(inputs)["bounding_boxes"]
        results |= {f"{case} {key}": value for key, value in moved.items()}
    for case in DISTRIBUTIONS:
        images = np.array(in_pipeline(eval(case, names), scene(), DRAWS))
        results[case] = np.quantile(statistics(images), QUANTILES, axis=0).astype(np.float32)
    for top in (255, 1):
        augment = keras.layers.RandAugment((0, top), factor=(0.3, 0.3))
        for name in OPERATIONS:
            results[f"{name} {top}"] = getattr(augment, name)(
                (INPUTS["rgb"] * 0.7 + 20.5) * top / 255
            )
    Image.fromarray(_bytes.reshape(18, 12, 3)).save(file := io.BytesIO(), "JPEG", quality=90)
    results["jpeg"] = np.frombuffer(file.getvalue(), np.uint8)
    for channels in (1, 3):
        results[f"jpeg {channels}"] = tf.io.decode_image(file.getvalue(), channels)
    with tempfile.TemporaryDirectory() as folder:
        write_folder(folder)
        for options in FOLDERS:
            ((images, labels),) = load_folder(
                keras.utils.image_dataset_from_directory, folder, options
            )
            results |= {f"folder {options}": images, f"folder {options} labels": labels}
    np.savez_compressed(RECORDED, **{name: np.asarray(value) for name, value in results.items()})


if __name__ == "__main__":
    record()
