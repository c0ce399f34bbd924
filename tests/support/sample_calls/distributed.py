"""hr.distributed."""

import functools
import socket
import threading

from support.sample_calls import numbers, sample

FRAMEWORK_CALLS = ("distributed.", "Dataset.from_handle")

# A valid call of these would start Ray or connect to it. So each sample is refused at the last
# check before that, with these words. For a handle, that is whether its port answers.
REFUSED = {
    "distributed.share": "must pickle the dataset",
    "distributed.release": "handle must be",
    "Dataset.from_handle": "its Ray cluster does not answer",
}


@functools.cache
def deaf_socket():
    """Holds a port of this machine, on which nobody listens."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def dead_handle():
    return "headrace://{}:{}/".format(*deaf_socket().getsockname()) + "0" * 32


def unpicklable():
    lock = threading.Lock()
    return numbers().map(lambda element: (element, lock.locked()))


def samples():
    return {
        "distributed.share": sample(dataset=unpicklable()),
        "distributed.release": sample(handle="no handle"),
        "Dataset.from_handle": sample(handle=dead_handle()),
    }
