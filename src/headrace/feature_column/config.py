"""Columns as JSON values, for saved models."""

import dataclasses
from collections.abc import Callable
from typing import Any

from headrace._core.data import checks
from headrace._core.data.spec import dtype_name
from headrace.feature_column import columns, constructors

_CONSTRUCTORS: dict[type, Callable[..., columns.Column]] = {
    columns.NumericColumn: constructors.numeric_column,
    columns.BucketizedColumn: constructors.bucketized_column,
    columns.VocabularyColumn: constructors.categorical_column_with_vocabulary_list,
    columns.IdentityColumn: constructors.categorical_column_with_identity,
    columns.HashedColumn: constructors.categorical_column_with_hash_bucket,
    columns.CrossedColumn: constructors.crossed_column,
    columns.IndicatorColumn: constructors.indicator_column,
    columns.EmbeddingColumn: constructors.embedding_column,
}
_BY_NAME = {constructor.__name__: constructor for constructor in _CONSTRUCTORS.values()}
_FUNCTION_ARGUMENTS = ("normalizer_fn", "initializer")

# Takes the name of an argument that holds a function, and its value.
FunctionCodec = Callable[[str, Any], Any]


def to_config(value: Any, save_function: FunctionCodec) -> Any:
    """A column, or a tuple of them, as the calls that would make it."""
    if isinstance(value, tuple):
        return [to_config(item, save_function) for item in value]
    if type(value) not in _CONSTRUCTORS:
        return value
    config: dict[str, Any] = {"kind": _CONSTRUCTORS[type(value)].__name__}
    for name in (field.name for field in dataclasses.fields(value)):
        argument = getattr(value, name)
        if name in _FUNCTION_ARGUMENTS and argument is not None:
            config[name] = save_function(name, argument)
        else:
            plain = dtype_name(argument) if name == "dtype" else argument
            config[name] = to_config(plain, save_function)
    return config


def from_config(config: Any, load_function: FunctionCodec) -> Any:
    if isinstance(config, list | tuple):
        return [from_config(item, load_function) for item in config]
    if not isinstance(config, dict):
        return config
    if (kind := config.get("kind")) not in _BY_NAME:
        raise ValueError(f"the saved column kind {checks.brief(kind)} is unknown; upgrade headrace")
    arguments = {
        name: load_function(name, argument)
        if name in _FUNCTION_ARGUMENTS and argument is not None
        else from_config(argument, load_function)
        for name, argument in config.items()
        if name != "kind"
    }
    return _BY_NAME[kind](**arguments)
