"""hr.image, the image layers, and image_dataset_from_directory."""

from pathlib import Path

import numpy as np

import headrace as hr
from support.sample_calls import sample, within

PIXELS = np.zeros((8, 8, 3), np.uint8)


def write_files():
    from PIL import Image

    Image.fromarray(PIXELS).save("given/a.png")
    Path("given/images/cat").mkdir(parents=True)
    Image.fromarray(PIXELS).save("given/images/cat/a.png")


def samples():
    data, rng = Path("given/a.png").read_bytes(), np.random.default_rng(0)
    offsets, window = {"offset_height": 1, "offset_width": 1}, [1, 2, 2, 1]
    target = {"target_height": 12, "target_width": 12}
    calls = {
        "center_crop": sample(image=PIXELS, size=(4, 4)),
        "decode": sample(data=data),
        "decode_random_resized_crop": sample(data=data, size=(4, 4), rng=rng),
        "random_flip_left_right": sample(image=PIXELS, rng=rng),
        "resize": sample(image=PIXELS, size=(4, 4)),
        "adjust_brightness": sample(image=PIXELS, delta=0.1),
        "adjust_contrast": sample(images=PIXELS, contrast_factor=2),
        "adjust_hue": sample(image=PIXELS, delta=0.1),
        "adjust_saturation": sample(image=PIXELS, saturation_factor=2),
        "central_crop": sample(image=PIXELS, central_fraction=0.5),
        "convert_image_dtype": sample(image=PIXELS, dtype=np.float32),
        "crop_to_bounding_box": sample(image=PIXELS, **offsets, target_height=4, target_width=4),
        "extract_patches": sample(
            images=PIXELS, sizes=window, strides=window, rates=window, padding="SAME"
        ),
        "flip_left_right": sample(image=PIXELS),
        "flip_up_down": sample(image=PIXELS),
        "pad_to_bounding_box": sample(image=PIXELS, **offsets, **target),
        "per_image_standardization": sample(image=PIXELS),
        "random_brightness": sample(image=PIXELS, max_delta=0.1, rng=rng),
        "random_contrast": sample(image=PIXELS, lower=0.5, upper=2, rng=rng),
        "random_crop": sample(value=PIXELS, size=(4, 4, 3), rng=rng),
        "random_flip_up_down": sample(image=PIXELS, rng=rng),
        "random_hue": sample(image=PIXELS, max_delta=0.1, rng=rng),
        "random_saturation": sample(image=PIXELS, lower=0.5, upper=2, rng=rng),
        "resize_with_crop_or_pad": sample(image=PIXELS, **target),
        "resize_with_pad": sample(image=PIXELS, **target),
        "rgb_to_grayscale": sample(images=PIXELS),
        "rot90": sample(image=PIXELS),
        "sample_distorted_bounding_box": sample(
            image_size=(8, 8, 3), bounding_boxes=[[0, 0, 1, 1]], rng=rng
        ),
    }
    layers = {
        "CenterCrop": sample(height=4, width=4),
        "Pipeline": sample(layers=[hr.layers.RandomFlip()]),
        "RandAugment": sample(),
        "RandomBrightness": sample(factor=0.1),
        "RandomContrast": sample(factor=0.1),
        "RandomCrop": sample(height=4, width=4),
        "RandomFlip": sample(),
        "RandomRotation": sample(factor=0.1),
        "RandomTranslation": sample(height_factor=0.1, width_factor=0.1),
        "RandomZoom": sample(height_factor=0.1),
        "Rescaling": sample(scale=0.5),
        "Resizing": sample(height=4, width=4),
    }
    layers |= {f"{name}.__call__": sample(inputs=PIXELS, rng=rng) for name in layers}
    folder = sample(directory="given/images", image_size=(4, 4), verbose=False)
    return (
        within("image", calls) | within("layers", layers) | {"image_dataset_from_directory": folder}
    )
