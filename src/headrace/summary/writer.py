"""Writing TensorBoard event files."""

import hashlib
import os
import threading
import time
from typing import Any, Self

from headrace._core.data import _native, checks
from headrace._core.data.extras import require
from headrace._core.storage import paths
from headrace.dataset import Dataset, plan_of
from headrace.summary import values
from headrace.summary.constants import strip_graph
from headrace.summary.pipeline_graph import pipeline_graph

MAX_TAG_BYTES = 1000
MAX_TEXT_BYTES = 1 << 20


class FileWriter:
    """Writes a new event file in a local folder, which is made if needed.

    Each event goes straight to the operating system, so a killed process loses none. Threads may
    share a writer, and writers may share a folder.

    Attributes:
        path: The event file.
    """

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        folder = paths.local_folder("logdir", logdir)
        self._event = require("tensorboard.compat.proto.event_pb2", "tensorboard").Event
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise NotADirectoryError(f"logdir must be a folder, but {folder} is a file")
        os.makedirs(folder, exist_ok=True)
        # TensorBoard reads the files of a folder in the order of their names.
        name = f"events.out.tfevents.{time.time():.6f}.{os.urandom(6).hex()}"
        self.path = os.path.join(folder, name)
        self._lock = threading.RLock()
        self._last_graph: str | None = None
        self._file = open(self.path, "ab", buffering=0)  # noqa: SIM115
        self._write(file_version="brain.Event:2")

    def add_scalar(self, tag: str, value: Any, step: int = 0) -> None:
        """Add one number. TensorBoard keeps it as a float32."""
        self._add(tag, step, simple_value=values.scalar(value))

    def add_histogram(self, tag: str, value: Any, step: int = 0, buckets: int = 30) -> None:
        """Add the distribution of an array, in up to 1,000 buckets of equal width.

        No bucket can hold NaN or an infinity. Their number is added as the scalar `tag/not_finite`.
        """
        buckets = checks.integer("buckets", buckets, 1, values.MAX_BUCKETS)
        fields, left_out = values.histogram(value, buckets)
        self._add(tag, step, histo=fields)
        if left_out:
            self.add_scalar(f"{tag}/not_finite", left_out, step)

    def add_image(self, tag: str, value: Any, step: int = 0) -> None:
        """Add one image of up to 2**21 pixels, as a PNG.

        Its shape is (height, width), or has a last axis of 1, 3 or 4 channels. Integers run from
        0 to 255, and floats from 0 to 1.
        """
        self._add(tag, step, image=values.image(value))

    def add_text(self, tag: str, value: str, step: int = 0) -> None:
        """Add up to 1 MiB of Markdown."""
        tensor = {"dtype": "DT_STRING", "string_val": [values.utf8("value", value, MAX_TEXT_BYTES)]}
        self._add(tag, step, tensor=tensor, metadata={"plugin_data": {"plugin_name": "text"}})

    def add_graph(self, graph: Any, run_functions: bool | None = None) -> None:
        """Show a pipeline or a model in the Graphs tab, unless it equals the previous graph.

        Args:
            graph: A `Dataset`; or a `GraphDef` or its bytes, of which a copy without large
                constants is written.
            run_functions: Whether to run a dataset's functions to learn the shapes they return.
                By default they run where a first element is cheap and uses nothing up. True runs
                whatever `element_spec` does, and False runs none.
        """
        if run_functions is not None:
            run_functions = checks.flag("run_functions", run_functions)
        if isinstance(graph, Dataset):
            graph_def = pipeline_graph(plan_of("graph", graph), run_functions)
        else:
            graph_def = _copy_of_graph(graph)
            strip_graph(graph_def)
        data = graph_def.SerializeToString(deterministic=True)
        fingerprint = hashlib.sha256(data).hexdigest()
        with self._lock:
            self._require_open()
            if fingerprint != self._last_graph:
                self._write(graph_def=data)
                self._last_graph = fingerprint

    def flush(self) -> None:
        """Wait until the events are on the disk, so that they outlast a power cut too."""
        with self._lock:
            self._require_open()
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._file.closed:
            raise ValueError("the FileWriter is closed; make a new one")

    def _add(self, tag: str, step: int, **content: Any) -> None:
        if not values.utf8("tag", tag, MAX_TAG_BYTES):
            raise ValueError("tag is empty; give the name that TensorBoard should show")
        self._write(step=checks.int64("step", step), summary={"value": [{"tag": tag, **content}]})

    def _write(self, **fields: Any) -> None:
        record = self._event(wall_time=time.time(), **fields).SerializeToString()
        if len(record) > _native.TFRECORD_MAX_BYTES:
            raise ValueError(f"graph has {len(record):,} bytes, over the limit of 1 GiB; split it")
        rest = memoryview(_native.frame_tfrecord(record))
        with self._lock:
            self._require_open()
            start = self._file.seek(0, os.SEEK_END)
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except BaseException:
                # After a full disk or Ctrl-C, half a record would hide all later ones.
                self._file.truncate(start)
                raise


def _copy_of_graph(graph: Any) -> Any:
    decode_error = require("google.protobuf.message", "tensorboard").DecodeError

    # TensorFlow and TensorBoard each have a class of their own for the same message.
    is_message = getattr(getattr(type(graph), "DESCRIPTOR", None), "name", None) == "GraphDef"
    if not (is_message or isinstance(graph, bytes | bytearray | memoryview)):
        raise TypeError(
            f"graph must be a Dataset, a GraphDef or its bytes, got a {type(graph).__name__}; "
            "for a tf.Graph, pass graph.as_graph_def()"
        )
    copy = require("tensorboard.compat.proto.graph_pb2", "tensorboard").GraphDef()
    try:
        copy.ParseFromString(graph.SerializeToString() if is_message else bytes(graph))
    except decode_error:
        copy.Clear()
    if not copy.node:
        raise ValueError("graph is not a GraphDef with nodes; pass one, or its SerializeToString()")
    return copy
