"""The values of TensorFlow 2.22 and Keras 3.16, as support/image_cases.py recorded them."""

import numpy as np
import pytest
from support import image_cases as cases
from support.image_cases import INPUTS

import headrace as hr

RECORDED = dict(np.load(cases.RECORDED))


def resize(image, size, method="bilinear", antialias=False, **options):
    dtype = None if method == "nearest" else np.float32
    return hr.image.resize(image, size, method, antialias=antialias, dtype=dtype, **options)


NAMES = INPUTS | vars(hr.layers) | {"image": hr.image, "resize": resize}


def assert_close(result, expected, levels=0):
    """Integers may be `levels` apart; floats, a few roundings of the largest one."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert result.flags.writeable and result.flags.c_contiguous
    assert not any(np.shares_memory(result, x) for x in INPUTS.values() if x is not np)
    largest = np.abs(expected.astype(float)).max(initial=0)
    share = 1e-3 if expected.dtype == np.float16 else 1e-5
    tolerance = share * largest if expected.dtype.kind == "f" else levels
    np.testing.assert_allclose(result.astype(float), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", cases.FUNCTIONS + cases.ON_ARRAYS)
def test_functions(case):
    is_computed = "adjust" in case or "grayscale" in case
    assert_close(eval(case, NAMES), RECORDED[case], levels=int(is_computed))


@pytest.mark.parametrize("case", cases.LAYERS)
def test_layers_on_images_and_masks(case):
    inputs = {"images": INPUTS["rgb"], "segmentation_masks": INPUTS["mask"]}
    for images in (INPUTS["rgb"], INPUTS["byte"]):
        result = eval(case, NAMES)(inputs | {"images": images}, np.random.default_rng(0))
        assert_close(result["images"], RECORDED[f"{case} images"])
        masks = RECORDED[f"{case} segmentation_masks"].astype(np.uint8)
        assert_close(result["segmentation_masks"], masks)


@pytest.mark.parametrize(("template", "format"), cases.BOXES)
def test_boxes(template, format):
    case = template.format(format)
    inputs = {"images": INPUTS["rgb"], "bounding_boxes": cases.boxes(format)}
    result = eval(case, NAMES)(inputs, np.random.default_rng(0))["bounding_boxes"]
    # Keras turns boxes about a point half a pixel from the one that it turns the image about.
    tolerance = 0.3 if "Rotation" in case else 1e-5
    np.testing.assert_allclose(result["boxes"], RECORDED[f"{case} boxes"], atol=tolerance)
    np.testing.assert_array_equal(result["labels"], RECORDED[f"{case} labels"])


@pytest.mark.parametrize("case", cases.DISTRIBUTIONS)
def test_distributions(case):
    layer, rng, scene = eval(case, NAMES), np.random.default_rng(0), cases.scene()
    ours = cases.statistics(np.array([layer(scene, rng) for _ in range(cases.DRAWS)]))
    theirs = RECORDED[case][:, None]
    # Kolmogorov-Smirnov, with p below 0.001, and room for values that many draws share.
    assert ((ours < theirs - 0.01).mean(axis=1).T < cases.QUANTILES + 0.065).all()
    assert ((ours < theirs + 0.01).mean(axis=1).T > cases.QUANTILES - 0.065).all()


@pytest.mark.parametrize("top", [255, 1])
def test_rand_augment_has_each_operation(top):
    layer, rng = hr.layers.RandAugment((0, top), 1, (0.3, 0.3)), np.random.default_rng(0)
    results = np.array([layer((INPUTS["rgb"] * 0.7 + 20.5) * top / 255, rng) for _ in range(150)])
    for name in cases.OPERATIONS:
        errors = np.abs(results - RECORDED[f"{name} {top}"]).max(axis=(1, 2, 3))
        assert errors.min() < (1.01 if name == "equalization" else 0.01) * top / 255, name


@pytest.mark.parametrize("options", cases.FOLDERS)
def test_folders(options, tmp_path):
    cases.write_folder(tmp_path)
    (tmp_path / "b/5.webp").unlink()  # Keras passes over it, and we do not.
    dataset = cases.load_folder(hr.image_dataset_from_directory, tmp_path, options)
    ((images, labels),) = dataset
    expected = RECORDED[f"folder {options}"]
    if "grayscale" in options:  # libpng rounds grey down.
        np.testing.assert_allclose(images, expected, atol=1.01)
    else:
        assert_close(images, expected)
    assert_close(labels, RECORDED[f"folder {options} labels"])
    spec = dataset.element_spec[0]
    assert (spec.shape[1:], spec.dtype) == (images.shape[1:], images.dtype)


@pytest.mark.parametrize(("channels", "mode"), [(1, "grayscale"), (3, "rgb")])
def test_the_fast_dct_gives_tensorflow_s_jpeg_pixels(channels, mode, tmp_path):
    data, expected = RECORDED["jpeg"].tobytes(), RECORDED[f"jpeg {channels}"]
    assert_close(hr.image.decode(data, channels, dct_method="INTEGER_FAST"), expected)
    (tmp_path / "a.jpg").write_bytes(data)
    options = {"color_mode": mode, "image_size": expected.shape[:2], "batch_size": None}
    (image,) = hr.image_dataset_from_directory(tmp_path, labels=None, **options)
    np.testing.assert_array_equal(image, expected)
