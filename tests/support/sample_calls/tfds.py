"""hr.tfds."""

from support.sample_calls import sample
from support.tfds_samples import unpack


def write_files():
    unpack("given/tfds")


def samples():
    return {"tfds.load": sample(name="counted", split="train", data_dir="given/tfds")}
