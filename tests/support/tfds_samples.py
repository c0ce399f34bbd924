"""The folders that tests/tfds/make_samples.py prepared with the real TFDS."""

import json
import zipfile
from pathlib import Path

ARCHIVE = Path(__file__).parents[1] / "tfds" / "samples.zip"
RECORDED = json.loads(zipfile.Path(ARCHIVE, "recorded.json").read_text("utf-8"))


def unpack(folder):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder)
    return Path(folder)
