"""What a worker does with a request, wherever it runs."""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from headrace._core.run import global_generators
from headrace._core.run.threads import Stop, Stopped
from headrace._core.workers.calls import SentError
from headrace._core.workers.cargo import unpack
from headrace._core.workers.pickling import Pickler

_STEADY_PACKAGES = {"builtins", "headrace", "numpy", "optree", "torch"}  # Nobody reloads them.

Job: TypeAlias = Callable[[Any, Stop], Any]  # From a request to its answer.


class Failed(NamedTuple):
    """The answer to a request for which the job raised."""

    error: SentError


def packed(value: Any) -> list[Any]:
    if hasattr(type(value), "is_plain"):  # The trainer sends one of these for each batch.
        return [pickle.dumps(value)]
    body, arrays = Pickler().apart(value)
    return [body, *arrays]


class _Unpickler(pickle.Unpickler):
    """Looking up the names in a batch's pickle takes longer than all the rest of opening it."""

    found: ClassVar[dict[tuple[str, str], Any]] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (value := self.found.get((module, name))) is None:
            value = super().find_class(module, name)
            if module.partition(".")[0] in _STEADY_PACKAGES:
                self.found[module, name] = value
        return value


def opened(parts: Sequence[Any]) -> Any:
    return _Unpickler(io.BytesIO(parts[0]), buffers=parts[1:]).load()


class Server:
    """Answers requests in turn. Each belongs to a group, which any thread may cancel."""

    def __init__(self) -> None:
        self._job: Job | Failed | None = None
        self._stops: dict[int, Stop] = {}

    def load(
        self, body: bytes, arrays: Sequence[Any], drawn: global_generators.Drawn | None
    ) -> None:
        try:
            self._job = unpack(body, arrays)
            global_generators.begin(drawn)
        except Exception as error:  # Such as a module that is missing here.
            self._job = Failed(SentError.of(error))

    def stop_of(self, group: int) -> Stop:
        """Call it as a request arrives. Requests after a `cancel` get a new one."""
        return self._stops.setdefault(group, Stop())

    def cancel(self, group: int) -> None:
        self._stops.get(group, Stop()).request()
        self._stops.pop(group, None)

    def cancel_all(self) -> None:
        for group in list(self._stops):
            self.cancel(group)

    def answer(self, request: Sequence[Any], stop: Stop) -> list[Any]:
        if not callable(self._job):
            return packed(self._job)
        try:
            answer = self._job(opened(request), stop)
            if drawn := global_generators.missed():
                return packed(drawn)
            try:
                return packed(answer)
            except Exception:
                if not hasattr(answer, "without_unpicklable"):
                    raise
                return packed(answer.without_unpicklable())
        except Stopped:
            return packed(None)
        except Exception as error:
            return packed(Failed(SentError.of(error)))
