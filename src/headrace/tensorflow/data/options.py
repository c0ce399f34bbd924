"""`tf.data.Options`. TensorFlow's settings tune its own runtime, and change no element."""

import enum
from types import SimpleNamespace
from typing import Any

from headrace._core.plan import options


class AutoShardPolicy(enum.IntEnum):
    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


class ExternalStatePolicy(enum.Enum):
    WARN = 0
    IGNORE = 1
    FAIL = 2


class Settings(SimpleNamespace):
    """A group of settings, each None until it is set."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)


class Options(Settings):
    """Only `threading.private_threadpool_size` is acted on: it limits each operator's threads."""

    def __init__(self) -> None:
        self.autotune, self.experimental_optimization = Settings(), Settings()
        self.threading = self.experimental_threading = Settings()
        self.experimental_distribute = Settings(auto_shard_policy=AutoShardPolicy.AUTO)

    def _plain(self) -> options.Options:
        return options.Options(max_threads=self.threading.private_threadpool_size or None)
