"""Valid inputs for each target to start from, made with the standard library alone."""

import struct
import tarfile
from collections.abc import Iterator


def _varint(number: int) -> bytes:
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _example(**features: bytes) -> bytes:
    entries = (_field(1, key.encode()) + _field(2, value) for key, value in features.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def _examples() -> list[bytes]:
    one, half = _field(3, _field(1, _varint(1))), _field(2, _field(1, struct.pack("<f", 0.5)))
    packed = _field(3, _field(1, b"".join(map(_varint, [0, 300, -1, 2**62]))))
    unknown_group = b"\x23\x08\x01\x11" + bytes(8) + b"\x24"
    return [
        _example(i=one, f=half, b=_field(1, _field(1, b"cat") + _field(1, b""))),
        _example(label=packed, a_longer_key=half, a_key_of_over_sixteen_bytes=one, ab=b""),
        _example(f=_field(2, b"\x0d\0\0\x80\x3f" * 2), i=_field(3, b"\x08\x05\x08\x06")),
        unknown_group + _example(i=half + one + packed) + _example(f=half),
    ]


def _with_checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def tfrecord() -> Iterator[bytes]:
    for records in [b""], [b"a" * size for size in range(10)], _examples():
        yield b"".join(
            _with_checksum(struct.pack("<Q", len(record))) + _with_checksum(record)
            for record in records
        )


def example() -> Iterator[bytes]:
    for first in _examples():
        for second in _examples():
            yield bytes([len(first)]) + first + second
    steps = {"b": _field(1, b"cat"), "f": _field(1, bytes(8)), "i": _field(1, _varint(300))}
    for count in 1, 40:
        lists = {k: _field(1, _field(n, v)) * count for n, (k, v) in enumerate(steps.items(), 1)}
        yield b"\0" + _examples()[0] + b"\x12" + _example(**lists)[1:]  # A SequenceExample.
    for values in _field(4, bytes(8)), _field(5, bytes(4)), _field(7, b"\1\2"), _field(8, b"cat"):
        yield b"\0\x08\x01" + _field(2, _field(2, b"\x08\x02")) + values  # A tensor.


def csv() -> Iterator[bytes]:
    rows = [
        ["x", "cat", "12", "-1234567890123456", "0.25", "-1234567.12345678"],
        ['"x"', '"a, b"', "-2147483648", "", "3.", "-0"],
        ["", "NA", "007", "18446744073709551615", "1e-400", "-inf"],
        ['"two\nlines"', '"a ""b"""', " 1 ", "1'234", "\u22125", "1\u00a0234"],
        [""] * 6,
    ]
    steps = bytes([0, 1, 2, 3, 4, 5, 0, 0])
    for number, delimiter in enumerate(",;\t|"):
        marks = number % 2
        for line_end in "\n", "\r\n":
            text = "".join(delimiter.join(row) + line_end for row in rows + rows[:2])
            yield bytes([number, marks, 1, 5]) + steps + text.replace(".", ".,"[marks]).encode()


def jpeg() -> Iterator[bytes]:
    def segment(marker: int, *body: int) -> bytes:
        return bytes([0xFF, marker, 0, len(body) + 2, *body])

    def block(number: int) -> str:
        """A difference of 1, then a few coefficients and the end, or else all 63."""
        return "011" + ("011" * 63 if number % 5 == 4 else "10011" * (number % 4) + "00")

    def interval(blocks: int) -> bytes:
        bits = "".join(map(block, range(blocks)))
        bits += "1" * (-len(bits) % 8)
        return int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")

    dc = segment(0xC4, 0x00, 0, 3, *[0] * 14, 0, 1, 5)
    ac = segment(0xC4, 0x10, 0, 3, 1, *[0] * 9, 1, 0, 0, 0, 0x00, 0x01, 0x23, 0xF0, 0x0A)
    for sampling, blocks, units in ([0x11], 1, 24), ([0x22, 0x11, 0x11], 6, 6):
        count = len(sampling)
        parts = [n for number, factors in enumerate(sampling) for n in (number, factors, 0)]
        frame = segment(0xC0, 8, 0, 30, 0, 45, count, *parts)
        scan = segment(0xDA, count, *[n for number in range(count) for n in (number, 0)], 0, 63, 0)
        half = interval(blocks * units // 2)
        restarting = segment(0xDD, 0, units // 2) + scan + half + b"\xff\xd0" + half
        for rest in scan + interval(blocks * units), restarting:
            yield bytes([9, 17, 30, 40]) + b"\xff\xd8" + frame + dc + ac + rest + b"\xff\xd9"


def png() -> Iterator[bytes]:
    # Rows of 33 pixels that are flat at first, so that Paeth's stretches of 16 are copied.
    for channels in range(1, 5):
        row = bytes(20 * channels) + bytes(range(13 * channels))
        yield bytes([channels - 1, 32]) + b"".join(bytes([f]) + row for f in (4, 1, 4, 2, 3, 0, 4))


def resize() -> Iterator[bytes]:
    for sizes in (40, 50, 33, 20), (0, 0, 9, 70), (99, 3, 2, 3):
        yield bytes([*sizes, 2, 0, 255, 17])


def tokens() -> Iterator[bytes]:
    for rules in range(12):
        yield bytes([rules, 0, 1, 0, 3]) + "It's an  extraordinarily\tCAFÉ. ".encode() + b"\xff an"


def tar() -> Iterator[bytes]:
    for sizes, time in ((0, 0, 0, 0), 0), ((5, 0, 0), 0), ((0, 0), 0.5):
        members = [tarfile.TarInfo(f"d/{n // 2}.{n}") for n in range(1, len(sizes) + 1)]
        members[0].size, members[0].mtime = sizes[0], time
        yield b"".join(member.tobuf() + bytes(512 * bool(member.size)) for member in members)


BY_TARGET = {
    "tar": tar,
    "tfrecord": tfrecord,
    "example": example,
    "csv": csv,
    "jpeg": jpeg,
    "png": png,
    "resize": resize,
    "tokens": tokens,
}
