"""TFRecord framing written from the format's definition, to check the native code against."""

import bz2
import gzip
import struct
import zlib

import pyarrow as pa

import headrace as hr

COMPRESSORS = {
    "": bytes,
    "GZIP": gzip.compress,
    "ZLIB": zlib.compress,
    "BZ2": bz2.compress,
    "ZSTD": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def masked(crc):
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    packed = struct.pack("<Q", length)
    return packed + masked(crc32c(packed))


def framed(records):
    return b"".join(header(len(record)) + record + masked(crc32c(record)) for record in records)


def written(path, records, options=None):
    with hr.io.TFRecordWriter(path, options) as writer:
        for record in records:
            writer.write(record)
    return path


def stored(path, data):
    path.write_bytes(data)
    return path


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 0x10]) + data[offset + 1 :]
