"""Checking the weights of `mix`."""

from collections.abc import Collection, Mapping
from typing import Any

from headrace._core.data import checks
from headrace._core.ops.mixing.order import Stage
from headrace._core.plan.facts import MAX_POSITION


def checked_names(datasets: Any) -> list[str]:
    if not isinstance(datasets, Mapping):
        raise TypeError(
            f"datasets must be a dict of datasets by name, got {checks.brief(datasets)}"
        )
    if not datasets:
        raise ValueError("datasets must hold at least one dataset")
    return sorted(checks.text("each name in datasets", name) for name in datasets)


def checked_stages(weights: Any, names: Collection[str]) -> tuple[Stage, ...]:
    given = [(0, weights)] if isinstance(weights, Mapping) else weights
    if not (isinstance(given, list | tuple) and given and all(map(_is_stage, given))):
        raise TypeError(
            "weights must be a dict by name, or a list of (first_row, dict), got "
            f"{checks.brief(weights)}"
        )
    stages: list[Stage] = []
    for row, shares in given:
        first_row = checks.integer("each first row in weights", row, 0, MAX_POSITION // 2)
        if first_row <= stages[-1].first_row if stages else first_row:
            raise ValueError(
                "the first rows in weights must begin with 0 and rise, got "
                f"{checks.brief([row for row, _ in given])}"
            )
        if unknown := shares.keys() - names:
            raise ValueError(
                f"weights names {checks.brief(min(unknown, key=str))}, but datasets has "
                f"{checks.brief(list(names))}"
            )
        numbers = checks.weights("weights", list(shares.values()))
        stages.append(Stage.of(first_row, dict(zip(shares, numbers, strict=True))))
    if unnamed := set(names).difference(*(shares for _, shares in given)):
        raise ValueError(f"weights has nothing for {min(unnamed)!r}; give it a weight, even if 0")
    return tuple(stages)


def _is_stage(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[1], Mapping)
