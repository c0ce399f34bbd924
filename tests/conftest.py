import gc
import os
import signal
from pathlib import Path

from headrace._core.plan.node import Node

# Set before JAX is first imported, by any test.
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # Compiling outlasts the training.
os.environ.setdefault("KERAS_BACKEND", "jax")

# Test processes share the cores, and the idle threads of a numerical library spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# The hub itself stays within reach, since the examples load a tokenizer by name.
os.environ.update(HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

# Or the clients of cloud stores ask a metadata server which machine this is, and for credentials.
os.environ.update(GCSFS_NO_TELEMETRY="1", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")

# The programs that tests start import `support` too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)

# A shell's background job ignores Ctrl-C, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # The frameworks have millions of objects, which each collection would visit.


def _set_until_settled(node, name, value):
    assert "facts" not in vars(node), f"{type(node).__name__}.{name} was set, but nodes are frozen"
    vars(node)[name] = value


Node.__setattr__ = _set_until_settled  # The package leaves this check out, for speed.
