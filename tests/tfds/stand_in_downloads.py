"""Imported by `prepare --builder-file`: small files answer in place of four datasets' hosts."""

import gzip
import io
import tarfile

import numpy as np
import requests
from PIL import Image
from tensorflow_datasets.core import DatasetBuilder
from tensorflow_datasets.core.download import checksums
from tensorflow_datasets.image_classification import mnist

ROWS = 6


def pixels(*shape):
    """Row n is full of 10 n, and has the label n."""
    return np.stack([np.full(shape, 10 * n, np.uint8) for n in range(ROWS)])


def archive(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


def photograph(level):
    Image.new("RGB", (9, 7), (level,) * 3).save(data := io.BytesIO(), "JPEG")
    return data.getvalue()


def content(url):
    if "images-idx3" in url:
        return gzip.compress(bytes(16) + pixels(28, 28).tobytes())
    if "labels-idx1" in url:
        return gzip.compress(bytes(8) + bytes(range(ROWS)))
    if "cifar" in url:
        rows = b"".join(bytes([n]) + image.tobytes() for n, image in enumerate(pixels(3, 32, 32)))
        files = {f"data_batch_{n}.bin": rows for n in range(1, 6)} | {"test_batch.bin": rows}
        files["batches.meta.txt"] = "\n".join("abcdefghij").encode()
        return archive({f"cifar-10-batches-bin/{name}": data for name, data in files.items()})
    if "flower" in url:
        kinds = enumerate(["dandelion", "daisy", "tulips"])
        return archive({f"flower_photos/{kind}/1.jpg": photograph(10 * n) for n, kind in kinds})
    assert "aclImdb" in url, url
    folders = ["train/neg", "train/pos", "train/unsup", "test/neg"]
    return archive({f"aclImdb/{folder}/1.txt": f"café {folder}".encode() for folder in folders})


def answer(adapter, request, **settings):
    response = requests.Response()
    response.status_code, response.url, response.request = 200, request.url, request
    response.raw = io.BytesIO(content(request.url))
    return response


requests.adapters.HTTPAdapter.send = answer
DatasetBuilder.url_infos, checksums.get_all_url_infos = None, dict  # Those of the real files.
mnist._TRAIN_EXAMPLES = mnist._TEST_EXAMPLES = ROWS
