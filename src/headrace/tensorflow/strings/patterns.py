"""Regular expressions, by TensorFlow's own engine: RE2, which pyarrow holds.

pyarrow compiles a pattern at each call. So for a few texts, Python's engine runs the simple
patterns that mean the same to both.
"""

import functools
import re
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.tensorflow.strings.each import items, scalar, shaped_like, texts
from headrace.tensorflow.wrapping import op

_FEW_TEXTS = 8
_ESCAPE = r"\\[wWdDsSnrt\W]"
_PIECE = rf"(?:{_ESCAPE}|\[\^?(?:{_ESCAPE}|[^]\\])+\]|[^][\\(){{}}|*+?^$])\+?"
_CHOICE = rf"(?:{_PIECE})+(?:\|(?:{_PIECE})+)*"
_SEQUENCE = rf"(?:{_PIECE}|\({_CHOICE}\))+"
# These never match nothing, and repeat no group.
_SIMPLE = re.compile(rf"{_SEQUENCE}(?:\|{_SEQUENCE})*")
_SET_OPERATION = re.compile(r"\[:|\[\[|--|&&|\|\||~~")
_REFERENCE = re.compile(r"\\(.?)", re.DOTALL)


def _by_re2(function: str, values: list[bytes], *arguments: Any) -> Any:
    from pyarrow import compute

    # The view makes RE2 read UTF-8, and does not refuse other bytes.
    column = pa.array(values, pa.large_binary()).view(pa.large_string())
    return getattr(compute, function)(column, *arguments)


@functools.lru_cache(256)
def _in_python(pattern: bytes, rewrite: bytes) -> tuple[re.Pattern[str], str] | None:
    try:
        text, template = pattern.decode(), rewrite.decode()
        is_simple = _SIMPLE.fullmatch(text) and not _SET_OPERATION.search(text)
        if not is_simple or not set(_REFERENCE.findall(template)) <= set("\\0123456789"):
            return None
        template = _REFERENCE.sub(lambda m: rf"\g<{m[1]}>" if m[1].isdigit() else m[0], template)
        (compiled := re.compile(text, re.ASCII)).sub(template, "")
    except (UnicodeDecodeError, re.error):
        return None
    return compiled, template


def _replaced(values: list[bytes], pattern: bytes, rewrite: bytes, every: bool) -> list[bytes]:
    simple = _in_python(pattern, rewrite) if len(values) <= _FEW_TEXTS else None
    if simple and not any(b"\v" in text for text in values):  # To RE2 that is no white space.
        try:
            return [simple[0].sub(simple[1], text.decode(), not every).encode() for text in values]
        except UnicodeDecodeError:
            pass
    if not every:  # pyarrow's own limit would match again without what lies round the match.
        pattern = rb"\A((?s:.*?))(%s)" % pattern
        rewrite = rb"\1" + re.sub(
            rb"\\(.)", lambda m: b"\\%d" % (int(m[1]) + 2) if m[1].isdigit() else m[0], rewrite
        )
    found = _by_re2("replace_substring_regex", values, pattern, rewrite)
    return found.view(pa.large_binary()).to_pylist()  # type: ignore[no-any-return]


@op
def regex_replace(input: Any, pattern: Any, rewrite: Any, replace_global: bool = True) -> Any:
    values = texts(input)
    results = _replaced(items(values), scalar(pattern), scalar(rewrite), replace_global)
    return shaped_like(values, results)


@op
def regex_full_match(input: Any, pattern: Any) -> Any:
    values = texts(input)
    found = _by_re2("match_substring_regex", items(values), rb"\A(?:%s)\z" % scalar(pattern))
    return shaped_like(values, np.array(found))
