"""One valid call of every public callable, for test_every_argument.py to spoil.

Each module here holds one subject. It defines `samples()`, which gives calls by public name; a
callable that needs no argument needs no entry. It may also define:

    write_files()    Writes what its calls read, into the folder "given".
    FRAMEWORK_CALLS  Starts of the names of calls that import a framework, and so need more memory.
    REFUSED          For a call that cannot be valid here, words of the error that it must raise.
    ALSO_CALLED      By (call, argument), what messages call an argument if not by its name.
"""

import numpy as np

from headrace import Dataset


def sample(*args, on=None, **kwargs):
    """The arguments of a call. `on` makes the object, where its class's sample will not do."""
    return on, args, kwargs


def numbers():
    return Dataset.range(6)


def rows():
    return Dataset.from_tensor_slices(np.ones((6, 2), np.int64))


def same(element, *_):
    return element


def within(prefix, calls):
    return {f"{prefix}.{name}": call for name, call in calls.items()}
