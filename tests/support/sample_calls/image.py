"""hr.image."""

from pathlib import Path

import numpy as np

from support.sample_calls import sample, within

PIXELS = np.zeros((8, 8, 3), np.uint8)


def write_files():
    from PIL import Image

    Image.fromarray(PIXELS).save("given/a.png")


def samples():
    data, rng = Path("given/a.png").read_bytes(), np.random.default_rng(0)
    calls = {
        "center_crop": sample(image=PIXELS, size=(4, 4)),
        "decode": sample(data=data),
        "decode_random_resized_crop": sample(data=data, size=(4, 4), rng=rng),
        "random_flip_left_right": sample(image=PIXELS, rng=rng),
        "resize": sample(image=PIXELS, size=(4, 4)),
    }
    return within("image", calls)
