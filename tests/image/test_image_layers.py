"""The image layers: joined warps, masks and boxes, ownership, and resuming."""

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from headrace import layers

BOXED = {"bounding_box_format": "xyxy"}
DOWN, ACROSS = np.mgrid[:40, :56]
SMOOTH = np.dstack([4.0 * DOWN, 3.0 * ACROSS, DOWN + 2.0 * ACROSS]).astype(np.float32)
NOISE = np.random.default_rng(0).integers(0, 256, (3, 40, 56, 3), np.uint8)


def seeded(seed=0):
    return np.random.default_rng(seed)


def one_by_one(steps, inputs, rng):
    for step in steps:
        inputs = step(inputs, rng)
    return inputs


def warps(**options):
    return [
        layers.RandomFlip("horizontal", **BOXED),
        layers.RandomRotation(0.1, **options, **BOXED),
        layers.RandomCrop(36, 48, **BOXED),
        layers.RandomZoom(0.2, 0.2, **options, **BOXED),
        layers.RandomFlip("vertical", **BOXED),
        layers.RandomTranslation(0.1, 0.1, **options, **BOXED),
        layers.CenterCrop(34, 44, **BOXED),
    ]


def every_layer(**options):
    return [
        layers.Resizing(20, 30, **options),
        layers.Resizing(40, 56, "nearest", **options),
        layers.Resizing(30, 30, pad_to_aspect_ratio=True, **options),
        layers.Resizing(30, 30, crop_to_aspect_ratio=True, **options),
        layers.CenterCrop(40, 56, **options),
        layers.CenterCrop(50, 50, **options),
        layers.RandomCrop(36, 48, **options),
        layers.RandomFlip(**options),
        layers.RandomRotation(0.5, **options),
        layers.RandomZoom(0.3, 0.3, **options),
        layers.RandomTranslation(0.2, 0.2, **options),
        layers.RandomBrightness(0.1, **options),
        layers.RandomContrast(0.1, **options),
        layers.RandAugment(num_ops=6, **options),
    ]


@pytest.mark.parametrize("fill_mode", ["reflect", "wrap", "nearest", "constant"])
def test_a_pipeline_gives_the_picture_of_its_steps_one_by_one(fill_mode):
    steps, batch = warps(fill_mode=fill_mode, fill_value=200), np.stack([SMOOTH] * 8)
    errors = np.abs(layers.Pipeline(steps)(batch, seeded()) - one_by_one(steps, batch, seeded()))
    if fill_mode in ("wrap", "constant"):  # Their seams are edges, which are now blurred less.
        assert (errors > 2).mean() < 0.1
    else:
        assert errors.max() < 2


def test_a_pipeline_interpolates_once():
    there_and_back = [layers.RandomTranslation((f, f), (f, f)) for f in (0.01, -0.01)]
    inner = np.s_[:, 1:-1, 1:-1]
    joined = layers.Pipeline([there_and_back[0], layers.Pipeline(there_and_back[1:])])
    np.testing.assert_allclose(joined(NOISE, seeded())[inner], NOISE[inner], atol=0.01)
    assert np.abs(one_by_one(there_and_back, NOISE, seeded()) - NOISE)[inner].mean() > 20


def test_what_one_step_cuts_off_stays_lost():
    shifts = [layers.RandomTranslation(0, (f, f), "constant", fill_value=f) for f in (0.25, -0.25)]
    inputs = {"images": NOISE, "segmentation_masks": NOISE[..., 0].astype(np.float64)}
    result = layers.Pipeline(shifts)(inputs, seeded())
    for key, given in inputs.items():
        np.testing.assert_array_equal(result[key][:, :, :42], given[:, :, :42])
        assert (result[key][:, :, 42:] == -0.25).all()


def test_steps_of_other_kinds_run_in_their_place():
    steps = [
        layers.RandomRotation(0.2, interpolation="nearest"),
        layers.RandomZoom(0.2),
        layers.RandomContrast(0.5),
        layers.RandomFlip(),
        layers.Rescaling(1 / 255),
        layers.Resizing(9, 9),
    ]
    result = layers.Pipeline([*steps, np.sqrt])(NOISE, seeded())
    np.testing.assert_array_equal(result, np.sqrt(one_by_one(steps, NOISE, seeded())))


MOVING = [
    *every_layer(**BOXED)[:11],
    layers.Pipeline(warps()),
    layers.Pipeline(warps(fill_mode="constant", interpolation="nearest")),
]


@pytest.mark.parametrize("layer", MOVING, ids=lambda layer: type(layer).__name__)
def test_masks_and_boxes_move_with_their_image(layer):
    masks = np.zeros((8, 40, 56), np.int64)
    masks[:, 14:24, 21:37] = 2**60 + 1
    boxes = np.tile([[21, 14, 37, 24], [-1, -1, -1, -1]], (8, 1, 1))
    inputs = {
        "images": (masks > 0)[..., None],
        "segmentation_masks": masks,
        "bounding_boxes": {"boxes": boxes, "labels": np.tile([7, -1], (8, 1)), "id": 3},
        "labels": "kept",
    }
    result = layer(inputs, seeded())
    moved = result["bounding_boxes"]
    assert result["labels"] == "kept" and moved["id"] == 3
    assert (moved["labels"] == [7, -1]).all() and (moved["boxes"][:, 1] == -1).all()
    assert np.unique(result["segmentation_masks"]).tolist() == [0, 2**60 + 1]
    parts = result["images"], result["segmentation_masks"], moved["boxes"][:, 0]
    for image, mask, box in zip(*parts, strict=True):
        assert image[mask > 0].min() >= 0.25 and image[mask == 0].max() <= 0.75
        rows, columns = mask.nonzero()
        extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(box, extent, atol=1.5)
    assert (boxes[:, 0] == [21, 14, 37, 24]).all()


def test_rand_augment_moves_masks_only_by_its_geometric_operations():
    layer, moved = layers.RandAugment(num_ops=1, interpolation="nearest"), 0
    inputs = {"images": NOISE[0], "segmentation_masks": NOISE[0]}
    for seed in range(110):
        images, masks = layer(inputs, seeded(seed)).values()
        if not np.array_equal(masks, NOISE[0]):
            moved += 1
            np.testing.assert_array_equal(images, masks)
    assert 18 < moved < 42  # Three of eleven.


def test_rows_with_any_number_of_boxes_after_ragged_batch():
    def row(count):
        boxes = {"boxes": np.tile([0.0, 0, 10, 10], (count, 1)), "labels": np.ones(count, np.int32)}
        return {"images": SMOOTH, "bounding_boxes": boxes}

    crop = layers.CenterCrop(20, 20, **BOXED)
    assert crop(row(0))["bounding_boxes"]["boxes"].shape == (0, 4)
    assert crop(row(1))["bounding_boxes"]["labels"].tolist() == [-1]
    (batch,) = hr.Dataset.range(3).map(row).ragged_batch(3)
    batch["images"] = np.stack([SMOOTH] * 3)
    boxes = layers.Resizing(80, 56, **BOXED)(batch)["bounding_boxes"]
    assert boxes["labels"].tolist() == [[-1, -1], [1, -1], [1, 1]]
    assert boxes["boxes"][1].tolist() == [[0, 0, 10, 20], [-1] * 4]


@pytest.mark.parametrize("shape", [(40, 56, 3), (2, 40, 56, 1), (1, 1, 4), (3, 300, 2), (5, 1, 5)])
@pytest.mark.parametrize("dtype", ["uint8", "float32", ">i4"])
def test_results_are_new_arrays_in_either_layout(shape, dtype):
    given = seeded().integers(0, 256, shape).astype(dtype)
    given.flags.writeable = False
    first = np.moveaxis(given, -1, -3)
    for layer, other in zip(every_layer(), every_layer(data_format="channels_first"), strict=True):
        result = layer({"images": given, "segmentation_masks": given}, seeded())
        twin = other({"images": first, "segmentation_masks": given[..., 0]}, seeded())
        images, masks = result.values()
        assert (images.dtype, masks.dtype) == (np.float32, given.dtype)
        for array in (images, masks, *twin.values()):
            assert array.flags.writeable and array.flags.c_contiguous
            assert not np.shares_memory(array, given)
        np.testing.assert_allclose(np.moveaxis(twin["images"], -3, -1), images, atol=1e-3)
        np.testing.assert_array_equal(twin["segmentation_masks"], masks[..., 0])
        np.testing.assert_allclose(layer(given.astype(np.float64), seeded()), images, atol=1e-3)


def test_each_image_of_a_batch_has_its_own_draws():
    for layer in every_layer()[7:]:
        first, *others = layer(np.stack([SMOOTH] * 8), seeded())
        assert any(not np.array_equal(first, other) for other in others), layer


def test_training_false_turns_only_random_layers_off():
    pipeline = layers.Pipeline([layers.RandomRotation(0.3), layers.CenterCrop(40, 50)])
    for rng in (None, seeded()):
        np.testing.assert_array_equal(pipeline(NOISE, rng, training=False), NOISE[:, :, 3:53])


def test_layers_of_one_seed_move_a_mask_with_its_image():
    for_images, for_masks = (layers.RandomRotation(0.3, seed=42) for _ in range(2))

    def turned(_, rng):
        return for_images(NOISE, rng), for_masks(NOISE, rng), for_images(NOISE, rng)

    rows = hr.Dataset.range(2).random_map(turned, seed=0)
    (image, mask, second_view), (next_image, _, _) = rows
    assert np.array_equal(image, mask) and np.array_equal(image, rows.at(0)[0])
    assert not np.array_equal(image, second_view) and not np.array_equal(image, next_image)


def test_mistakes_name_their_remedy():
    flip, boxes = layers.RandomFlip(), {"boxes": np.ones((2, 4)), "labels": [1, 2]}
    for random in (flip, layers.Pipeline([flip])):
        with pytest.raises(TypeError, match="random_map"):
            random(NOISE)
    with pytest.raises(ValueError, match="bounding_box_format"):
        flip({"images": SMOOTH, "bounding_boxes": boxes}, seeded())
    with pytest.raises(ValueError, match=r"shape \(3, boxes, 4\), got \(2, 4\)"):
        flip({"images": NOISE, "bounding_boxes": boxes}, seeded())
    with pytest.raises(ValueError, match="one number for each of the 2 boxes"):
        flip({"images": SMOOTH, "bounding_boxes": boxes | {"labels": [1]}}, seeded())
    with pytest.raises(ValueError, match="segmentation_masks must have the images' shape"):
        flip({"images": SMOOTH, "segmentation_masks": SMOOTH[1:]}, seeded())
    turn = layers.RandomRotation(0.1, "constant", fill_value=-1)
    with pytest.raises(ValueError, match="fill_value=-1 does not fit segmentation_masks of uint8"):
        turn({"images": NOISE, "segmentation_masks": NOISE}, seeded())


def test_an_augmented_folder_resumes_exactly_and_names_a_damaged_file(tmp_path):
    for number in range(6):
        folder = tmp_path / "ab"[number % 2]
        folder.mkdir(exist_ok=True)
        Image.fromarray(NOISE[number % 3, number:]).save(folder / f"{number}.jpg")
    augment = layers.Pipeline([layers.RandomFlip(), layers.RandAugment()])

    def augmented():
        batches = hr.image_dataset_from_directory(tmp_path, image_size=8, batch_size=2, seed=0)
        return batches.random_map(
            lambda x, y, rng: (augment(x, rng), y), seed=0, num_parallel_calls=2
        )

    hr.testing.check_resume(augmented)
    (tmp_path / "a/2.jpg").write_bytes((tmp_path / "a/2.jpg").read_bytes()[:-99])
    with pytest.raises(hr.DataError, match=r"2\.jpg: data is a damaged"):
        list(augmented())


def test_boxes_and_masks_under_other_libraries_names_are_refused():
    image, rng = np.zeros((4, 6, 3), np.uint8), np.random.default_rng(0)
    flip = hr.layers.RandomFlip("horizontal", bounding_box_format="xyxy")
    for _ in range(8):  # Whether or not it flips.
        with pytest.raises(ValueError, match="'boxes' would not move"):
            flip({"images": image, "boxes": np.array([[0, 0, 1, 1]])}, rng)
        with pytest.raises(ValueError, match="name it 'segmentation_masks'"):
            flip({"images": image, "masks": np.zeros((2, 4, 6))}, rng)
    assert flip({"images": image, "mask": np.ones(5)}, rng)["mask"].shape == (5,)
