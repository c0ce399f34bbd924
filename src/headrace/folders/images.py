"""image_dataset_from_directory."""

import os
from collections.abc import Sequence
from typing import Any

from headrace._core.data import checks
from headrace.folders.datasets import FileKind, from_directory

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".webp")
_CHANNELS = {"grayscale": 1, "rgb": 3, "rgba": 4}


def image_dataset_from_directory(
    directory: str | os.PathLike[str],
    labels: str | Sequence[Any] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    color_mode: str = "rgb",
    batch_size: int | None = 32,
    image_size: int | Sequence[int] = (256, 256),
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    interpolation: str = "bilinear",
    follow_links: bool | None = None,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: str | None = None,
    format: str = "tf",
    verbose: bool = True,
    *,
    exif_transpose: bool = False,
) -> Any:
    """Batches of `(images, labels)` from a folder's .jpg, .jpeg, .png, .webp, .bmp and .gif files.

    As in Keras, images are float32 from 0 to 255, or uint8 with "nearest". The result has
    `class_names` and `file_paths`. A damaged file is an error in its place, which names it.

    Args:
        directory: A local folder with a subfolder for each class. Files may lie at any depth.
        labels: "inferred" from the subfolders; a list with a number for each file, in the order
            of their paths; or None, for the images alone.
        label_mode: "int" (int32), "categorical" (one-hot float32), "binary" (float32, of shape
            `[1]`) or None.
        class_names: The subfolders to read, in the order of their labels. By default all, sorted.
        color_mode: "grayscale", "rgb" or "rgba".
        batch_size: None gives single rows.
        image_size: The height and width of the results, or the side of a square.
        shuffle: Whether each epoch has a new, uniformly random order.
        seed: Fixes those orders, and puts the same files into each subset as Keras does.
        validation_split: The fraction of the files that is kept for validation.
        subset: "training", "validation", or "both" for a pair of datasets.
        interpolation: A method of `hr.image.resize`. It is not antialiased.
        follow_links: Whether to enter links to folders inside a class's folder. By default, only
            those that lead out of `directory`.
        crop_to_aspect_ratio: Keeps proportions by taking the largest central part.
        pad_to_aspect_ratio: Keeps proportions by adding margins of zeros.
        data_format: "channels_last", the default, or "channels_first".
        format: Keras's choice of loader. Either gives a `Dataset`.
        verbose: Whether to print the number of files, and the progress of a long scan.
        exif_transpose: Whether to turn photographs upright, which Keras does not do.
    """
    # Imported here, which keeps `import headrace` quick.
    from headrace.image import arguments, filters
    from headrace.image.fitting import FittingDecoder

    method = checks.text("interpolation", interpolation).lower()
    decoder = FittingDecoder(
        _CHANNELS[arguments.choice("color_mode", color_mode, _CHANNELS)],
        arguments.size(image_size, "image_size"),
        arguments.choice("interpolation", method, filters.METHODS),
        *arguments.crop_or_pad(crop_to_aspect_ratio, pad_to_aspect_ratio),
        arguments.data_format(data_format) == "channels_first",
        checks.flag("exif_transpose", exif_transpose),
    )
    return from_directory(
        FileKind(
            "image_dataset_from_directory", _SUFFIXES, decoder, decoder.spec(), decoder.choices()
        ),
        directory,
        labels=labels,
        label_mode=label_mode,
        class_names=class_names,
        batch_size=batch_size,
        shuffle=shuffle,
        seed=seed,
        validation_split=validation_split,
        subset=subset,
        follow_links=follow_links,
        format=format,
        verbose=verbose,
    )
