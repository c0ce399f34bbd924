"""Showing records as Examples, with no feature specs to go by."""

from typing import Any, NamedTuple

from headrace._core.data import _native
from headrace._core.data.checks import brief
from headrace._core.data.elements import Array
from headrace.io.features import Kind

_DTYPES: dict[int, str] = {Kind.BYTES: "bytes", Kind.FLOAT: "float32", Kind.INT64: "int64"}


class Column(NamedTuple):
    name: str
    type: str
    values: list[Any]  # One for each row; None where the row has none.


class _Feature(NamedTuple):
    dtype: str | None  # An empty feature need not have one.
    values: Array


def feature_columns(records: list[bytes], wanted: list[str] | None) -> list[Column] | None:
    """The features by name, or None if no record is an Example. Other records get a column too."""
    examples = [_features(record) for record in records]
    names = sorted({name for example in examples for name in example or ()})
    if absent := [name for name in wanted or () if name not in names and records]:
        raise ValueError(
            f"--column {brief(absent[0])} is not a feature of the first {len(records)} records, "
            f"which have {brief(names)}; correct it, or look at more with --rows"
        )
    if not names:
        return None
    columns = [
        _column(name, [(example or {}).get(name) for example in examples])
        for name in wanted or names
    ]
    if None in examples:
        others = [r if e is None else None for r, e in zip(records, examples, strict=True)]
        columns.insert(0, Column("(not an Example)", "bytes", others))
    return columns


def _features(record: bytes) -> dict[str, _Feature] | None:
    kinds, lists = _native.list_example_features(record), _feature_lists(record)
    # Many short strings are valid messages of unknown fields only.
    if kinds is None or (not kinds and not lists and record not in (b"", b"\n\0")):
        return None
    wanted = [(key, kind or int(Kind.BYTES)) for key, kind in kinds.items()]
    columns, failure = _native.parse_examples([record], wanted)
    if failure:
        return None
    return lists | {
        key.decode(errors="backslashreplace"): _Feature(_DTYPES.get(kind), column[0])
        for (key, kind), column in zip(kinds.items(), columns, strict=True)
    }


def _feature_lists(record: bytes) -> dict[str, _Feature]:
    """Those of a SequenceExample, each with the values of all its steps."""
    lists = {}
    for key in _native.list_feature_lists(record):
        for kind, dtype in _DTYPES.items():
            columns, failure = _native.parse_feature_lists([record], [(key, kind)])
            if not failure:
                values = columns[0][0][0]
                name = f"{key.decode(errors='backslashreplace')} (feature list)"
                lists[name] = _Feature(dtype if len(values) else None, values)
                break
    return lists


def _column(name: str, features: list[_Feature | None]) -> Column:
    present = [feature for feature in features if feature is not None]
    dtypes = " or ".join(sorted({feature.dtype for feature in present if feature.dtype}))
    lengths = sorted({len(feature.values) for feature in present})
    span = f"{lengths[0]}..{lengths[-1]}" if len(lengths) > 1 else lengths[0]
    values = [
        None if feature is None else feature.values[0] if lengths == [1] else feature.values
        for feature in features
    ]
    return Column(name, f"{dtypes or 'any'}[{span}]", values)
