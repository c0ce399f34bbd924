"""Elements whose dicts lack some keys, which are None in a batch and in a saved folder."""

import copy
from collections import OrderedDict
from typing import Any


def with_keys_of(template: Any, element: Any) -> Any:
    """`template`, an element with None for each leaf, with any further keys of `element`."""
    if isinstance(element, dict) and (template is None or isinstance(template, dict)):
        empty = OrderedDict if isinstance(element, OrderedDict) else dict
        wider = empty() if template is None else copy.copy(template)
        for key, item in element.items():
            is_nested = isinstance(item, dict | tuple)
            wider[key] = with_keys_of(wider.get(key), item) if is_nested else wider.get(key)
        return wider
    if isinstance(element, tuple):
        known = (None,) * len(element) if template is None else template
        if isinstance(known, tuple) and len(known) == len(element):
            return _like(element, list(map(with_keys_of, known, element)))
    return template


def completed(element: Any, template: Any) -> Any:
    """`element` with all the keys of `template`."""
    if isinstance(template, dict) and (element is None or isinstance(element, dict)):
        given = element or {}
        return type(template)((k, completed(given.get(k), item)) for k, item in template.items())
    if isinstance(template, tuple) and isinstance(element, tuple) and len(element) == len(template):
        return _like(element, list(map(completed, element, template)))
    return element


def hides_dicts(values: tuple[Any, ...]) -> bool:
    """Whether the first row has None where another has a dict."""
    return values[0] is None and any(isinstance(value, dict) for value in values)


def _like(model: Any, items: list[Any]) -> Any:
    return model._make(items) if hasattr(model, "_fields") else tuple(items)
