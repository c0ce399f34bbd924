"""Cases recorded from TensorFlow and replayed on headrace.tensorflow.

`cases/NAME.txt` has one Python expression on each line; an indented line continues the one above.
A line that begins with `!` is a statement, such as `!x = tf.range(6)`, and `#` begins a comment.
A case may end in `# tol=1e-3`, an absolute and relative tolerance, or `# dtype`, which compares
only dtypes and shapes. `for a in [...]: expression` is one case for each value.

To record `cases/NAME.json.xz`, in an environment with TensorFlow:

    python tests/tf/tf_cases.py NAME ...
"""

import ast
import base64
import contextlib
import json
import lzma
import re
import sys
from pathlib import Path

import numpy as np

CASES = Path(__file__).parent / "cases"


def data(*shape, dtype="float32", low=0, high=None, seed=0):
    """The same numbers in every environment."""
    high = (1 if "float" in dtype else 100) if high is None else high
    return np.random.RandomState(seed).uniform(low, high, shape).astype(dtype)


def outcomes(tf, name):
    """Each case's text, with its value or its exception."""
    scope = {"tf": tf, "np": np, "data": data, "CASES": CASES}
    for line in re.sub(r"\n[ \t]+", " ", (CASES / f"{name}.txt").read_text()).splitlines():
        if line.startswith("!"):
            exec(line[1:], scope)
        elif line and not line.startswith("#"):
            yield from _expanded(line, "", scope)


def _loop(line):
    """A match of the names, the values and the body. The values may hold colons of their own."""
    for colon in re.finditer(": ", line):
        pattern = rf"for ([\w, ]+) in (.+): (.{{{len(line) - colon.end()}}})"
        if loop := re.fullmatch(pattern, line):
            with contextlib.suppress(SyntaxError):
                return ast.parse(loop[2]) and loop
    return None


def _expanded(line, label, scope):
    if loop := _loop(line):
        for number, item in enumerate(eval(loop[2], scope)):
            exec(f"{loop[1]} = _item", scope.update(_item=item) or scope)
            shown = item if isinstance(item, str) else f"#{number}"
            yield from _expanded(loop[3], f"{label}{loop[1]}={shown}: ", scope)
        return
    try:
        yield label + line, plain(scope["tf"], eval(line, scope))
    except Exception as error:
        yield label + line, error


def plain(tf, value):
    """A result as JSON's values."""
    if isinstance(value, tf.RaggedTensor):
        return {"ragged": plain(tf, [value.values, value.row_splits])}
    if isinstance(value, tf.SparseTensor):
        return {"sparse": plain(tf, [value.indices, value.values, value.dense_shape])}
    if isinstance(value, tf.Tensor | np.ndarray | np.generic):
        kind = "tensor" if isinstance(value, tf.Tensor) else "array"
        found = (
            np.asarray(value.numpy(), object if value.dtype == tf.string else None)
            if kind == "tensor"
            else np.asarray(value)
        )
        if found.dtype == object:
            items = plain(tf, found.ravel().tolist())
        else:
            items = base64.b64encode(found.tobytes()).decode()
        return {"is": kind, "dtype": found.dtype.name, "shape": list(found.shape), "items": items}
    if isinstance(value, dict):
        return {"dict": {str(key): plain(tf, value[key]) for key in sorted(value)}}
    if isinstance(value, list | tuple):
        return [plain(tf, item) for item in value]
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    if isinstance(value, tf.DType | tf.TensorShape):
        return repr(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "as_numpy_iterator"):
        return {"dataset": plain(tf, list(value))}
    raise NotImplementedError(f"cannot record a {type(value).__name__}")


def _numbers(tensor):
    return np.frombuffer(base64.b64decode(tensor["items"]), tensor["dtype"])


def _compare(got, want, case):
    if isinstance(want, dict) and "items" in want and isinstance(got, dict) and "items" in got:
        for key in ("is", "dtype", "shape"):
            assert got[key] == want[key], f"{got[key]} in place of {want[key]}"
        if case.endswith("# dtype"):
            return
        if want["dtype"] == "object":
            return _compare(got["items"], want["items"], case)
        got, want = _numbers(got), _numbers(want)
        given = re.search(r"# tol=(\S+)$", case)
        usual = {"float16": 2e-3, "float32": 2e-6, "complex64": 2e-6}.get(want.dtype.name, 1e-12)
        if given or want.dtype.kind in "fc":
            tolerance = float(given[1]) if given else usual
            relative = tolerance if want.dtype.kind in "fc" else 0
            same = np.isclose(got * 1.0, want * 1.0, relative, tolerance, equal_nan=True)
        else:
            same = got == want
        assert same.all(), f"{got[~same][:6]} in place of {want[~same][:6]}"
    elif isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():
        for key in want:
            _compare(got[key], want[key], case)
    elif isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
        for pair in zip(got, want, strict=True):
            _compare(*pair, case)
    else:
        assert got == want, f"{str(got)[:200]} in place of {str(want)[:200]}"


def differences(name):
    """A line for each case in which headrace.tensorflow departs from the record."""
    import headrace.tensorflow as tf

    recorded = json.loads(lzma.decompress((CASES / f"{name}.json.xz").read_bytes()))
    refusals = (tf.errors.OpError, ValueError, TypeError, LookupError, OSError, StopIteration)
    for case, got in outcomes(tf, name):
        want = recorded.get(case, ...)
        refused = isinstance(want, dict) and "error" in want
        if want is ...:
            yield f"{case}\n    is not recorded"
        elif isinstance(got, Exception):
            if not (refused and isinstance(got, refusals)):
                yield f"{case}\n    raised {got!r}"
        elif refused:
            yield f"{case}\n    should raise {want['error']}"
        else:
            try:
                _compare(got, want, case)
            except AssertionError as error:
                yield f"{case}\n    {str(error).splitlines()[0]}"


def record(name):
    import tensorflow as tf

    recorded = {}
    for case, found in outcomes(tf, name):
        if isinstance(found, NameError | SyntaxError | AttributeError | NotImplementedError):
            print(f"{case}\n    is probably miswritten: {found!r}")
        is_error = isinstance(found, Exception)
        recorded[case] = {"error": type(found).__name__} if is_error else found
    (CASES / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(recorded).encode()))
    errors = sum(isinstance(found, dict) and "error" in found for found in recorded.values())
    print(f"{name}: {len(recorded)} cases, of which TensorFlow {tf.__version__} refuses {errors}")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        record(argument)
