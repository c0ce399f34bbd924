"""`tf.nest`. Unlike in a dataset's elements, lists nest too. Dicts go by their sorted keys."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from headrace._core.data.checks import brief
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Tensor

_NESTS = (list, tuple, dict, Mapping)


def is_nested(seq: Any) -> bool:
    return type(seq) is not Tensor and isinstance(seq, _NESTS)


def _children(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value[key] for key in sorted(value)]


def _rebuilt(model: Any, children: list[Any]) -> Any:
    kind = type(model)
    if isinstance(model, list | tuple):
        return kind(*children) if hasattr(model, "_fields") else kind(children)
    found = dict(zip(sorted(model), children, strict=True))
    items = {key: found[key] for key in model}
    return kind(model.default_factory, items) if isinstance(model, defaultdict) else kind(items)


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    if not is_nested(structure):
        return [structure]
    return [leaf for child in _children(structure) for leaf in flatten(child)]


def _packed(structure: Any, leaves: Iterator[Any]) -> Any:
    if not is_nested(structure):
        return next(leaves)
    return _rebuilt(structure, [_packed(child, leaves) for child in _children(structure)])


def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"structure has {count} leaves, but flat_sequence {len(flat_sequence)}")
    return _packed(structure, iter(flat_sequence))


def assert_same_structure(
    nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    if not (is_nested(nest1) or is_nested(nest2)):
        return
    differ = ValueError
    if is_nested(nest1) and is_nested(nest2):
        are_dicts = isinstance(nest1, Mapping) and isinstance(nest2, Mapping)
        if check_types and not are_dicts and type(nest1).__name__ != type(nest2).__name__:
            differ = TypeError  # type: ignore[assignment]
        elif len(nest1) == len(nest2) and (not are_dicts or set(nest1) == set(nest2)):
            for pair in zip(_children(nest1), _children(nest2), strict=True):
                assert_same_structure(*pair, check_types=check_types)
            return
    raise differ(f"{brief(nest1)} and {brief(nest2)} are nested differently")


def map_structure(
    func: Callable[..., Any], *structure: Any, check_types: bool = True, expand_composites: Any = 0
) -> Any:
    if not structure:
        raise ValueError("map_structure needs at least one structure")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types)
    return _packed(structure[0], iter(list(map(func, *map(flatten, structure)))))


__getattr__ = out_of_scope(__name__)
