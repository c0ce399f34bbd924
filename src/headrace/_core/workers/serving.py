"""What a worker does with a request, wherever it runs."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from headrace._core.run import global_generators
from headrace._core.run.threads import Stop, Stopped
from headrace._core.workers.calls import SentError
from headrace._core.workers.cargo import unpack
from headrace._core.workers.pickling import Pickler

Job: TypeAlias = Callable[[Any, Stop], Any]  # From a request to its answer.


class Failed(NamedTuple):
    """The answer to a request for which the job raised."""

    error: SentError


def packed(value: Any) -> list[Any]:
    body, arrays = Pickler().apart(value)
    return [body, *arrays]


def opened(parts: Sequence[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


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
        self._stops.pop(group, Stop()).request()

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
