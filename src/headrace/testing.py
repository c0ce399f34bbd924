"""Checks for your own pipelines."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.ragged import Ragged
from headrace._core.data.sparse import Sparse
from headrace.dataset import Dataset, plan_of

__all__ = ["check_resume"]


def check_resume(
    make_dataset: Callable[[], Dataset], *, steps: int = 1000, restores: int = 25
) -> None:
    """Check that a pipeline resumes exactly, which needs its functions to be deterministic.

    It reads one pass, saving states on the way. Each state goes through JSON into a new dataset,
    whose elements and errors must be those of the first pass, bit for bit.

    Args:
        make_dataset: Builds the pipeline anew, as a restarted program would.
        steps: The most elements to read.
        restores: The most places to restore at.

    Raises:
        AssertionError: At the first difference, with its position.
    """
    make = checks.function("make_dataset", make_dataset)
    steps = checks.integer("steps", steps, 1, 10**6)
    restores = checks.integer("restores", restores, 1, 10**6)

    def start() -> Any:
        return Dataset(plan_of("the result of make_dataset", make())).iterator()

    with start() as unbroken:
        states, expected = [json.dumps(unbroken.state_dict())], []
        for outcome in itertools.islice(_outcomes(unbroken), steps):
            expected.append(outcome)
            states.append(json.dumps(unbroken.state_dict()))
    spread = np.linspace(0, len(expected), min(restores, len(states))).round().astype(int)
    for place in spread.tolist():
        with start() as resumed:
            try:
                resumed.load_state_dict(json.loads(states[place]))
            except ValueError as error:
                raise AssertionError(f"the state at element {place} is refused: {error}") from error
            found = itertools.islice(_outcomes(resumed), steps - place)
            pairs = itertools.zip_longest(expected[place:], found, fillvalue=(None, "the end"))
            for position, ((want, want_text), (got, got_text)) in enumerate(pairs, place):
                if want != got:
                    raise AssertionError(
                        f"after a restore at element {place}, element {position} is {got_text}, "
                        f"but the unbroken run had {want_text}; draw random numbers only from "
                        "random_map's rng, and keep no state in functions"
                    )


def _outcomes(elements: Iterator[Any]) -> Iterator[tuple[int, str]]:
    """A hash of each element or error, so that large ones need not be kept, and its start."""
    while True:
        try:
            outcome = next(elements)
        except StopIteration:
            return
        except Exception as error:
            outcome = error
        yield hash(_contents(outcome)), checks.brief(outcome)


def _contents(value: Any) -> Any:
    if isinstance(value, Exception):
        return type(value), str(value)
    if isinstance(value, Ragged | Sparse):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, tuple | list | Dataset):
        return tuple(map(_contents, value))
    if hasattr(value, "cpu") and hasattr(value, "detach"):  # NumPy lacks some of torch's dtypes.
        return str(value.dtype), repr(value.detach().cpu().tolist())
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        data = _contents(array.ravel().tolist()) if array.dtype == object else array.tobytes()
        return str(array.dtype), array.shape, data
    if not isinstance(value, str | bytes) and " at 0x" in repr(
        value
    ):  # An address differs from run to run.
        with contextlib.suppress(TypeError):
            return type(value).__name__, _contents(vars(value))
    return repr(value)
