"""Functions of one row, of the kinds that real pipelines have, with columns to run them on."""

import re
import string
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

N = 4000


def generator():
    return np.random.default_rng(0)


# Sources


def mnist():
    r = generator()
    return r.integers(0, 256, (N, 28, 28), dtype=np.uint8), r.integers(0, 10, N)


def cifar():
    r = generator()
    return r.integers(0, 256, (N, 32, 32, 3), dtype=np.uint8), r.integers(0, 10, N)


def boxes():
    r = generator()
    corner = r.uniform(0, 200, (N, 8, 2))
    xyxy = np.concatenate([corner, corner + r.uniform(5, 100, (N, 8, 2))], axis=-1)
    classes = r.integers(0, 5, (N, 8))
    classes[np.arange(8) >= r.integers(0, 9, (N, 1))] = -1
    return xyxy.astype(np.float32), classes


def weather_windows():
    series = generator().normal(size=(N + 24, 14)).astype(np.float32)
    return (np.stack([series[i : i + 25] for i in range(N)]),)


def patients():
    r = generator()
    chol = r.normal(246, 50, N).astype(np.float32)
    chol[r.random(N) < 0.05] = np.nan
    features = {
        "age": r.integers(29, 78, N),
        "sex": r.integers(0, 2, N),
        "trestbps": r.integers(94, 200, N),
        "chol": chol,
        "oldpeak": r.exponential(1, N).astype(np.float32),
        "thal": r.choice(["fixed", "normal", "reversible", "?"], N).tolist(),
    }
    return features, r.integers(0, 2, N)


def clips():
    r = generator()
    return r.normal(0, 3000, (200, 12000)).astype(np.int16), r.integers(0, 8, 200)


WORDS = "the a movie film was is not very good bad great awful plot acting I it".split()  # noqa: SIM905


def reviews():
    r = generator()
    extras = [*WORDS, "Great!", "Boring,", "<br />", "10/10."]
    return [" ".join(r.choice(extras, r.integers(0, 60))) for _ in range(N)], r.integers(0, 2, N)


# map


def normalize_img(image, label):
    return image.astype(np.float32) / 255.0, label


MEAN = np.array([0.4914, 0.4822, 0.4465], dtype=np.float32)
STD = np.array([0.2470, 0.2435, 0.2616], dtype=np.float32)


def standardize_channels_first(image, label):
    image = (image / 255.0 - MEAN) / STD
    return image.transpose(2, 0, 1).astype(np.float32), np.eye(10)[label]


def per_image_standardization(image, label):
    image = image.astype(np.float32)
    return (image - image.mean()) / max(image.std(), 1.0 / np.sqrt(image.size)), label


def boxes_to_centers(xyxy, classes):
    x1, y1, x2, y2 = xyxy.T
    xywh = np.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], axis=-1) / 300
    xywh[classes < 0] = 0
    return {"boxes": np.clip(xywh, 0, 1), "classes": classes, "count": (classes >= 0).sum()}


def split_window(window):
    inputs = window[:24]
    labels = window[24:, [1]]
    return inputs, labels


def stack_columns(features, label):
    columns = [features[name] for name in ["age", "sex", "trestbps", "oldpeak"]]
    return np.array(columns, dtype=np.float32), label


THAL = {"fixed": 1, "normal": 2, "reversible": 3}


def encode_patient(features, label):
    if np.isnan(features["chol"]):
        features["chol"] = np.float32(246)
    features["thal"] = THAL.get(features["thal"], 0)
    features["age_bucket"] = np.digitize(features.pop("age"), [35, 45, 55, 65])
    weight = 3.0 if label == 1 else 1.0
    return features, label, weight


def log_spectrogram(audio, label):
    audio = audio.astype(np.float32) / 32768
    if len(audio) < 16000:
        audio = np.pad(audio, (0, 16000 - len(audio)))
    frames = np.lib.stride_tricks.sliding_window_view(audio, 256)[::128]
    spectrogram = np.abs(np.fft.rfft(frames * np.hanning(256)))
    return np.log(spectrogram + 1e-6)[..., None].astype(np.float32), label


VOCABULARY = {word.lower(): i + 2 for i, word in enumerate(WORDS)}


def vectorize_text(text, label):
    text = text.lower().replace("<br />", " ")
    text = re.sub(f"[{re.escape(string.punctuation)}]", "", text)
    ids = [VOCABULARY.get(word, 1) for word in text.split()][:50]
    return np.array(ids + [0] * (50 - len(ids))), label


# filter


def is_three_or_five(image, label):
    return label in (3, 5)


def has_boxes(xyxy, classes):
    return (classes >= 0).any()


class Case(NamedTuple):
    function: Callable[..., Any]
    columns: Callable[[], tuple[Any, ...]]
    is_filter: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__


SMALL = [
    Case(normalize_img, mnist),
    Case(boxes_to_centers, boxes),
    Case(split_window, weather_windows),
    Case(stack_columns, patients),
    Case(encode_patient, patients),
    Case(is_three_or_five, mnist, is_filter=True),
    Case(has_boxes, boxes, is_filter=True),
]
LARGE_OR_TEXT = [
    Case(standardize_channels_first, cifar),
    Case(per_image_standardization, cifar),
    Case(log_spectrogram, clips),
    Case(vectorize_text, reviews),
]
