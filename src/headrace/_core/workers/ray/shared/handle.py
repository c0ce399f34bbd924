"""The handle: where a shared dataset's actor is, and how to reach it."""

import os
import re
import socket
from typing import Any, NamedTuple

from headrace._core.data import checks
from headrace._core.run.threads import Stop
from headrace._core.workers.calls import SentError
from headrace._core.workers.ray.cluster import connect, is_connected, ray, result_of

NAMESPACE = "headrace"
_FORM = re.compile(
    r"headrace://((?:[\w-]{1,63}(?:\.[\w-]{1,63}){0,20}|\[[0-9a-fA-F:]{2,45}\]):(\d{1,5}))"
    r"/([0-9a-f]{32})",
    re.ASCII,
)
_CONNECT_SECONDS = 5


class StaleHandle(ValueError):
    """The actor that a handle names is no more."""


class Handle(NamedTuple):
    address: str  # Of the cluster.
    name: str  # Of the actor.

    @staticmethod
    def new(address: str) -> "Handle":
        return Handle(address, os.urandom(16).hex())

    @staticmethod
    def parse(text: Any) -> "Handle":
        match = _FORM.fullmatch(checks.text("handle", text))
        if not match or not 0 < int(match[2]) < 2**16:
            raise ValueError(
                f"handle must be a string that hr.distributed.share returned, got "
                f"{checks.brief(text)}"
            )
        return Handle(match[1], match[3])

    def __str__(self) -> str:
        return f"headrace://{self.address}/{self.name}"

    def _stale(self, reason: str) -> StaleHandle:
        return StaleHandle(
            f"the handle {self} is stale: {reason}. Call share again, and restore every consumer "
            "from its last state"
        )

    def actor(self, stop: Stop | None = None) -> Any:
        if not is_connected():
            host, _, port = self.address.rpartition(":")
            try:  # Ray would keep trying for minutes.
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            except OSError as error:
                raise self._stale(f"its Ray cluster does not answer ({error})") from None
        connect(stop, self.address)
        try:
            return ray.get_actor(self.name, NAMESPACE)
        except ValueError:
            joined = ray.get_runtime_context().gcs_address
            if joined != self.address:
                raise self._stale(f"this process uses another Ray cluster, at {joined}") from None
            raise self._stale("it was released, or the process that shared it ended") from None

    def answer(self, call: Any, stop: Stop, seconds: float) -> Any:
        """The result of a call of the actor."""
        try:
            result = result_of(call, stop, seconds)
        except ray.exceptions.GetTimeoutError:
            raise TimeoutError(
                f"the actor behind {self} has not answered for {seconds:g} s; check its node, or "
                "give share a longer timeout"
            ) from None
        except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError) as error:
            reason = "it was released, its actor died, or the process that shared it ended"
            raise self._stale(reason) from error
        if isinstance(result, SentError):
            raise result.exception()
        return result
