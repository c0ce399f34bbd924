"""Between encoded text and its characters."""

import codecs
import itertools
from typing import Any

import numpy as np

from headrace._core.data.checks import brief
from headrace.tensorflow.dtypes import int32
from headrace.tensorflow.ragged_tensor import held
from headrace.tensorflow.strings.each import each, items, last_axis, shaped_like, texts, with_rows
from headrace.tensorflow.wrapping import op

__all__ = [
    "unicode_decode", "unicode_decode_with_offsets", "unicode_encode", "unicode_split",
    "unicode_split_with_offsets", "unicode_transcode",
]  # fmt: skip

_REPLACEMENT = 0xFFFD


def _stand_in(errors: str, replacement_char: int) -> str | None:
    """What is put in the place of a bad character. None if that is an error."""
    choices = {"strict": None, "ignore": "", "replace": chr(replacement_char)}
    if errors not in choices:
        raise ValueError(f"errors must be one of {list(choices)}, got {brief(errors)}")
    return choices[errors]


def _codec(encoding: str, is_output: bool = False) -> str:
    if is_output and encoding not in ("UTF-8", "UTF-16-BE", "UTF-32-BE"):
        raise ValueError(f"the output must be UTF-8, UTF-16-BE or UTF-32-BE, got {brief(encoding)}")
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"the encoding {brief(encoding)} is unknown") from None


class _Decoder:
    def __init__(
        self,
        input_encoding: str,
        errors: str = "replace",
        replacement_char: int = _REPLACEMENT,
        replace_control_characters: bool = False,
    ) -> None:
        self._codec, self._stand_in = _codec(input_encoding), _stand_in(errors, replacement_char)
        self._refuses_controls = replace_control_characters

    def text(self, data: bytes) -> str:
        try:
            if not self._refuses_controls:
                return data.decode(self._codec)
        except UnicodeDecodeError:
            pass
        return "".join(self.with_offsets(data)[0])

    def with_offsets(self, data: bytes) -> tuple[list[str], list[int]]:
        """Each character, and where its bytes begin."""
        found: list[tuple[str | None, int]] = []
        start, view = 0, memoryview(data)
        while start < len(data):
            try:
                good, bad_end = str(view[start:], self._codec), None
            except UnicodeDecodeError as error:
                good, bad_end = (
                    str(view[start : start + error.start], self._codec),
                    start + error.end,
                )
            for character in good:
                is_bad = self._refuses_controls and character < " "
                found.append((self._stand_in if is_bad else character, start))
                start += len(character.encode(self._codec))
            if bad_end is None:
                break
            found.append((self._stand_in, start))
            start = bad_end
        if any(character is None for character, _ in found):
            raise ValueError(f"{brief(data)} is not valid {self._codec}")
        return [c for c, _ in found if c], [offset for c, offset in found if c]


@op
def unicode_decode(input: Any, *args: Any, **kwargs: Any) -> Any:
    values, decode = texts(input), _Decoder(*args, **kwargs).text
    return with_rows(values, [list(map(ord, decode(data))) for data in items(values)], np.int32)


@op
def unicode_split(input: Any, input_encoding: str, *args: Any, **kwargs: Any) -> Any:
    values, decode = texts(input), _Decoder(input_encoding, *args, **kwargs).text
    codec = itertools.repeat(_codec(input_encoding, is_output=True))
    return with_rows(values, [list(map(str.encode, decode(data), codec)) for data in items(values)])


def _offsets(input: Any, *args: Any, **kwargs: Any) -> Any:
    values, decoder = texts(input), _Decoder(*args, **kwargs)
    return with_rows(values, [decoder.with_offsets(data)[1] for data in items(values)], np.int64)


@op
def unicode_decode_with_offsets(*args: Any, **kwargs: Any) -> Any:
    return unicode_decode(*args, **kwargs), _offsets(*args, **kwargs)


@op
def unicode_split_with_offsets(*args: Any, **kwargs: Any) -> Any:
    return unicode_split(*args, **kwargs), _offsets(*args, **kwargs)


@op
def unicode_transcode(
    input: Any, input_encoding: str, output_encoding: str, *args: Any, **kwargs: Any
) -> Any:
    decode, codec = _Decoder(input_encoding, *args, **kwargs).text, _codec(output_encoding, True)
    return each(lambda data: decode(data).encode(codec), input)


@op
def unicode_encode(
    input: Any, output_encoding: str, errors: str = "replace", replacement_char: int = _REPLACEMENT
) -> Any:
    values, codec = held(input, int32), _codec(output_encoding, is_output=True)
    stand_in = _stand_in(errors, replacement_char)
    if not values.shape or values.dtype != np.int32:
        raise ValueError("input must be int32, with an axis of characters")

    def character(code: int) -> str:
        if 0 <= code < 0xD800 or 0xDFFF < code <= 0x10FFFF:
            return chr(code)
        if stand_in is None:
            raise ValueError(f"{code} is no character")
        return stand_in

    rows, outer = last_axis(values)
    return shaped_like(outer, ("".join(map(character, row)).encode(codec) for row in rows))
