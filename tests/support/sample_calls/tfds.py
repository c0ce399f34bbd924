"""hr.tfds."""

from support.sample_calls import numbers, sample
from support.tfds_samples import unpack


def write_files():
    unpack("given/tfds")


def samples():
    return {
        "tfds.as_numpy": sample(dataset=numbers()),
        "tfds.builder": sample(name="counted", data_dir="given/tfds"),
        "tfds.builder_from_directory": sample(builder_dir="given/tfds/padded/1.0.0"),
        "tfds.even_splits": sample(split="train", n=2),
        "tfds.load": sample(name="counted", split="train", data_dir="given/tfds"),
    }
