import numpy as np
import pytest

import headrace as hr


def crops(boxes=None, count=2000, **options):
    rng = np.random.default_rng(0)
    sample = hr.image.sample_distorted_bounding_box
    return [sample((375, 500, 3), boxes, rng, **options) for _ in range(count)]


def test_crops_have_tensorflows_mean_area_and_lie_inside():
    begins, sizes, _ = map(np.array, zip(*crops(min_object_covered=0), strict=True))
    assert (begins >= 0).all() and ((begins + sizes)[:, :2] <= (375, 500)).all()
    assert np.mean(sizes[:, 0] * sizes[:, 1]) / (375 * 500) == pytest.approx(0.342, abs=0.015)


def test_a_crop_covers_an_object_or_else_is_the_whole_image():
    for _, _, box in crops([[0.1, 0.1, 0.2, 0.2]], 50, min_object_covered=1):
        assert (box[0, 0, :2] <= 0.1).all() and (box[0, 0, 2:] >= 0.2).all()
    assert crops(None, 1, area_range=(0.01, 0.02))[0].size.tolist() == [375, 500, -1]
    with pytest.raises(ValueError, match="use_image_if_no_bounding_boxes"):
        crops(np.zeros((0, 0, 4)))
