"""Orbax: an iterator's place as one item of a checkpoint, beside the weights."""

import dataclasses
import json
from typing import Any

from headrace._core.data.extras import require

ocp = require("orbax.checkpoint", "orbax")

import jax  # noqa: E402

from headrace._core.data import checks  # noqa: E402
from headrace._core.data.errors import CheckpointError  # noqa: E402
from headrace._core.plan.shares import Turns  # noqa: E402
from headrace._core.planner.data_parallel import own_state  # noqa: E402
from headrace.iterator import Iterator  # noqa: E402

__all__ = ["IteratorRestore", "IteratorSave"]


def _file_name(process: int, processes: int) -> str:
    return f"process-{process}-of-{processes}.json"


class IteratorHandler(ocp.CheckpointHandler):  # type: ignore[misc, name-defined]
    """Each process writes its own state, and reads those of all."""

    def save(self, directory: Any, args: "IteratorSave") -> None:
        path = directory / _file_name(jax.process_index(), jax.process_count())
        path.write_text(json.dumps(args.iterator.state_dict()))

    def restore(self, directory: Any, args: "IteratorRestore | None" = None) -> Iterator:
        if args is None:
            raise ValueError("an iterator is restored in place; pass hr.orbax.IteratorRestore(it)")
        count = max(1, len(list(directory.glob("process-*.json"))))
        try:
            paths = [directory / _file_name(process, count) for process in range(count)]
            states = [json.loads(path.read_text()) for path in paths]
        except (FileNotFoundError, ValueError) as error:
            raise CheckpointError(
                f"{directory} lacks the state of a process, or one is damaged ({error}); use an "
                "earlier checkpoint"
            ) from None
        ranks = Turns(jax.process_count(), jax.process_index())
        args.iterator.load_state_dict(own_state(states, ranks), strict=args.strict)
        return args.iterator


@dataclasses.dataclass
class _IteratorArgs(ocp.args.CheckpointArgs):  # type: ignore[misc, name-defined]
    iterator: Iterator

    def __post_init__(self) -> None:
        if not isinstance(self.iterator, Iterator):
            raise TypeError(
                f"iterator must come from iter(dataset), got {checks.brief(self.iterator)}"
            )


@ocp.args.register_with_handler(IteratorHandler, for_save=True)
class IteratorSave(_IteratorArgs):
    """An item for `ocp.args.Composite` that saves the place of `iterator` on every process."""


@ocp.args.register_with_handler(IteratorHandler, for_restore=True)
@dataclasses.dataclass
class IteratorRestore(_IteratorArgs):
    """An item for `ocp.args.Composite` that moves `iterator` to the saved place.

    `strict` is for the iterator's `load_state_dict`.
    """

    strict: bool = dataclasses.field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.flag("strict", self.strict)
