"""Random row functions, and a comparison of a dataset with its row path."""

import math
import random
import re
import warnings

import numpy as np

import headrace as hr
from headrace._core.data import nest

DTYPES = "bool_ int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()  # noqa: SIM905
SHAPES = [(), (), (1,), (3,), (3,), (9,), (37,), (1, 3), (3, 1), (3, 3), (9, 3), (2, 3, 3), (0,)]
SPECIAL = [0.0, -0.0, 0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-42, 1e30, 0.5, 2.0, -1.0]


def _choices(text):
    return [part.strip() for part in text.replace("\n", "|").split("|") if part.strip()]


# A word in capitals is replaced by one of its choices, and V by a variable.
GRAMMAR = {
    "X": _choices("V|V|V|V|V|C|K"),
    "C": _choices("0|1|2|3|-1|255|300|0.5|2.0|-0.0|0.1|1e-3|True|2**40|np.nan|np.D(2)|np.D(0)"),
    "K": _choices("row|grid|table|[1, 2, 3]|(0.5, 0.0, 2)|np.zeros(3)|np.arange(3, dtype=np.D)"),
    "D": [*DTYPES, "float32", "float32", "float64"],
    "A": _choices("0|0|-1|-1|1|None|(0, 1)|(0, -1)|2"),
    "N": _choices("0|1|2|-1|-2"),
    "P": _choices("N|N|:|:|1:|:2|::-1|::2|None|...|[0, 2]|[1]|[0, 0]|I|I|[True, False, True]"),
    "I": _choices("i|i|pair|int(i)|i - 1|V|[i, 0]"),
    "S": _choices("P|P|P, P|P, P|P, P, P|V > C|i : i + 1"),
    "OP": [*"+-*/+-*/%&|^@", "//", "**", "<<", ">>"],
    "CMP": _choices("<|<=|==|!=|>|>="),
    "F": _choices(
        """abs|negative|sign|sqrt|square|floor|ceil|trunc|rint|isnan|isinf|isfinite|logical_not
        invert|exp|exp2|expm1|log|log2|log10|log1p|sin|cos|tan|arcsin|arccos|arctan|sinh|cosh|tanh
        arcsinh|arccosh|arctanh|cbrt|reciprocal|deg2rad|rad2deg|fabs|round|nan_to_num|copy|array
        asarray|ascontiguousarray|ravel|squeeze|atleast_1d|atleast_2d|atleast_3d|transpose|flip
        fliplr|flipud|rot90|sort|argsort|diff|zeros_like|ones_like|linalg.norm|median|ptp|D|D|tril
        unique|nansum|average|positive|trace|flatnonzero"""
    ),
    "G": _choices(
        """add|subtract|multiply|divide|floor_divide|remainder|fmod|power|maximum|minimum|maximum
        arctan2|hypot|logaddexp|equal|less|logical_and|logical_xor|bitwise_or|left_shift|dot|matmul
        outer|append|isin|isclose|full_like|searchsorted|take"""
    ),
    "R": _choices("sum|sum|mean|mean|std|var|prod|min|max|any|all|argmax|argmin|cumsum|cumprod"),
    "J": _choices("stack|concatenate|hstack|vstack|dstack|column_stack|array"),
    "E": _choices(
        """V OP X|V OP X|V OP X|X OP V|V OP C|V CMP X|-V|~V|abs(V)|V ** 2|V ** 0.5|10 ** V|np.F(V)
        np.F(V)|np.F(V)|np.G(V, X)|np.G(X, V)|V.R()|V.R(A)|np.R(V, axis=A)|V.R(A, keepdims=True)
        V.std(ddof=1)|np.count_nonzero(V, axis=A)|V[S]|V[S]|V[S]|K[I]|grid[S]|V.T|V.astype(np.D)
        V.astype(np.D)|V.astype(np.D, copy=False)|V.astype(float)|V.copy()|V.flatten()|V.ravel()
        V.reshape(-1)|V.reshape(3, -1)|V.reshape((-1, 1))|np.expand_dims(V, N)|V.transpose(2, 0, 1)
        V.swapaxes(0, N)|np.moveaxis(V, 0, N)|np.flip(V, A)|np.roll(V, N, A)|np.roll(V, i)
        np.repeat(V, 2, A)|np.tile(V, (2, 1))|np.tile(V, 2)|np.broadcast_to(V, (3, 3))
        np.where(V CMP X, X, X)|np.where(V, X, X)|np.clip(V, C, C)|V.clip(X, X)|V.clip(min=C)
        np.round(V, N)|np.pad(V, 1)|np.pad(V, (0, 2), constant_values=C)|np.pad(V, 2, 'reflect')
        np.J([V, X])|np.J((V, V, V))|np.stack([V, V], axis=A)|np.concatenate([X, V], axis=A)
        np.array([V, X], dtype=np.D)|np.array([[V, C], [X, V]])|np.split(V, [1], N)[N]
        np.digitize(V, [0, 1, 5])|np.take(V, I, axis=N)|np.zeros(3, np.D)|np.ones((3, 3))
        np.lib.stride_tricks.sliding_window_view(V, 2, N)|np.eye(3)[i]|np.full(3, V)|V @ grid
        int(V)|float(V)|bool(V)|V.item()|V.tolist()|round(V)|math.sqrt(V)|math.floor(V)|len(V)
        max(V, X)|min(V, V)|sum(V)|sum([V, X, V])|[one * 2 for one in V]|any(one > 1 for one in V)
        X if V CMP C else X|X if i else X|V and X|not V|V in (1, 2)|V not in {0, 2.0}|names[text]
        names.get(text, C)|weights[i]|(1, 2.5, 3)[i]|text == 'a'|text.upper()|len(text)|helper(V)
        isinstance(V, np.ndarray)|V.dtype == np.D|V.shape|V.sum() / V.size|V.max() - V.min()"""
    ),
    "WRITE": _choices("V[S] = X|V[S] = C|V[S] OP= X|V OP= X|V[V CMP C] = X|V[i] = V[N]"),
}


def _expanded(template, variables, chance):
    def replace(match):
        if match[0] == "V":
            return chance.choice(variables[-2:] if chance.random() < 0.5 else variables)
        return _expanded(chance.choice(GRAMMAR[match[0]]), variables, chance)

    return re.sub(rf"\b(V|{'|'.join(GRAMMAR)})\b", replace, template)


def _column(rng, rows, shape):
    dtype = np.dtype(getattr(np, rng.choice(GRAMMAR["D"])))
    size, style = (rows, *shape), rng.choice(["small", "small", "positive", "positive", "wild"])
    if dtype.kind == "f":
        values = rng.uniform(0.1 if style == "positive" else -3, 3, size)
        if style == "wild":
            special = rng.choice(SPECIAL, 3)
            values = np.where(rng.random(size) < 0.4, rng.choice(special, size), values)
        with np.errstate(over="ignore"):
            return values.astype(dtype)
    if dtype.kind != "b" and style == "wild":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype, endpoint=True)
    return rng.integers(style == "positive", 3, size).astype(dtype)


def _compiled(lines, result, names):
    source = "\n    ".join(["def function(x, y, i, pair, text):", *lines, f"return {result}"])
    exec(source, names)
    return source, names["function"]


def random_case(seed, rows=96):
    """The source of a function, the function, and columns on whose first row it mostly works."""
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    shape = chance.choice(SHAPES)
    columns = (
        _column(rng, rows, shape),
        _column(rng, rows, chance.choice([shape, shape, (), (3,)])),
        rng.integers(0, 3, rows),
        rng.integers(-1, 2, (rows, 2)),
        rng.choice(["a", "b", ""], rows).astype(object),
    )
    names = {
        "np": np,
        "math": math,
        "row": _column(rng, 3, ()),
        "grid": _column(rng, 3, (3,)),
        "table": rng.random((3, 3, 3)).astype(np.float32),
        "names": {"a": 1, "b": 2},
        "weights": [0.1, 0.7, 1e-3],
    }
    exec("def helper(value, by=2): return value / by", names)
    variables, lines, wanted = ["x", "y"], [], chance.randint(1, 5)
    for _ in range(60):
        name, is_write = f"v{len(lines)}", chance.random() < 0.25
        line = _expanded("WRITE" if is_write else f"{name} = E", variables, chance)
        try:
            with warnings.catch_warnings(action="ignore"):
                function = _compiled([*lines, line], "0", names)[1]
                function(*(column[:1].copy()[0] for column in columns))
        except Exception:
            if chance.random() < 0.99:
                continue
        lines.append(line)
        variables += [name] * (not is_write)
        if len(lines) == wanted:
            break
    results = [", ".join(variables) + ",", variables[-1], f"{{'b': {variables[-1]}, 'a': [x, x]}}"]
    with warnings.catch_warnings(action="ignore"):
        return *_compiled(lines, chance.choices(results, [6, 3, 1])[0], names), columns


def _described(element, arrays):
    leaves, structure = nest.flatten(element)
    parts = [repr(structure.unflatten([0] * len(leaves)))]
    for leaf in leaves:
        if isinstance(leaf, np.ndarray):
            assert leaf.flags.writeable and leaf.flags.c_contiguous
            arrays.append(leaf)
        is_plain = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype != object
        content = (leaf.dtype, leaf.shape, leaf.tobytes()) if is_plain else repr(leaf)
        parts.append((type(leaf), content))
    return parts


def outcome(dataset):
    """Everything that a user can see of a pass: elements, errors and warnings."""
    seen, arrays, iterator = [], [], iter(dataset)
    with warnings.catch_warnings(record=True, action="always") as caught:
        while True:
            assert len(seen) < 10_000, seen[-1]  # An error that is no row would come for ever.
            try:
                seen.append(_described(next(iterator), arrays))
            except StopIteration:
                break
            except AssertionError:
                raise
            except Exception as error:
                seen.append((type(error), str(error), getattr(error, "__notes__", None)))
    spans = sorted((array.ctypes.data, array.nbytes) for array in arrays if array.size)
    assert all(at + size <= after for (at, size), (after, _) in zip(spans, spans[1:], strict=False))  # noqa: RUF007
    return seen, [(warning.category, str(warning.message)) for warning in caught]


def by_row(dataset):
    return dataset.with_options(hr.Options(optimize=False))


def is_vectorised(dataset):
    """Whether some of the rows so far were, or else whether a trial was."""
    return "; vectorised" in dataset.explain()
