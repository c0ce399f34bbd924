"""Functions with effects run once a row, and what a function reads is read when it is today."""

import dataclasses
import functools
import itertools
import logging
import random
import sys
import time
import types
from collections import defaultdict

import numpy as np
import pytest
from support.random_functions import by_row, is_vectorised, outcome

import headrace as hr
from headrace import Dataset
from headrace._core.vectorise import bytecode

ROWS = 200


def rows():
    return Dataset.from_tensor_slices(np.arange(ROWS * 2.0).reshape(ROWS, 2))


def defined(source, **names):
    """A fresh module's names, once `source` has run in it."""
    modules = [np, functools, itertools, logging, random, time, types, dataclasses]
    names |= {module.__name__: module for module in modules}
    names |= {"np": np, "defaultdict": defaultdict, "__name__": __name__}
    exec(source, names)
    return names


def function_of(setup, *body):
    return "\n    ".join([f"{setup}\ndef f(x):", *body])


COUNTING = """
class Counting:
    n = 0
    def count(self, *_):
        self.n += 1
        return 1
    {}
c = Counting()"""

# Each has `f`, and an expression for the number of times that its effect has happened.
EFFECTS = {
    "global": (function_of("n = 0", "global n", "n += 1", "return x"), "n"),
    "append": (function_of("log = []", "log.append(1)", "return x"), "len(log)"),
    "alias": (function_of("log = []", "a = log", "a.append(1)", "return x"), "len(log)"),
    "unbound": (function_of("log = []", "t = list", "t.append(log, 1)", "return x"), "len(log)"),
    "extend": (function_of("log = []", "a = log", "a += [1]", "return x"), "len(log)"),
    "nested": (function_of("d = {0: []}", "d[0].append(1)", "return x"), "len(d[0])"),
    "item": (function_of("n = [0]", "n[0] += 1", "return x"), "n[0]"),
    "large": (function_of("n = [0] * 999", "n[0] += 1", "return x"), "n[0]"),
    "in large": (function_of("n = [[]] * 999", "n[0].append(1)", "return x"), "len(n[0])"),
    "key": (function_of("d = {}", "d[len(d)] = 1", "return x"), "len(d)"),
    "pop": (function_of("a = [1] * 200", "b = a", "return b.pop()"), "200 - len(a)"),
    "del": (function_of("a = [1] * 200", "del a[0]", "return x"), "200 - len(a)"),
    "default dict": (function_of("d = defaultdict(int)", "return d[len(d)]"), "len(d)"),
    "array": (function_of("n = np.zeros(1)", "n[0] += 1", "return x"), "n[0]"),
    "view": (function_of("n = np.zeros(2)", "v = n[:1]", "v += 1", "return x"), "n[0]"),
    "out": (function_of("n = np.zeros(1)", "np.add(n, 1, out=n)", "return x"), "n[0]"),
    "third": (function_of("n = np.zeros(1)", "np.add(n, 1, n)", "return x"), "n[0]"),
    "at": (function_of("n = np.zeros(1)", "np.add.at(n, 0, 1)", "return x"), "n[0]"),
    "default": ("log = []\ndef f(x, a=log): a.append(1); return x", "len(log)"),
    "keyword": ("log = []\ndef f(x, *, a=log): a.append(1); return x", "len(log)"),
    "partial": ("log = []\nf = functools.partial(lambda a, x: a.append(1) or x, log)", "len(log)"),
    "helper": ("log = []\ng = lambda: log.append(1)\nf = lambda x: g() or x", "len(log)"),
    "comprehension": ("log = []\nf = lambda x: len([log.append(1) for _ in 'a'])", "len(log)"),
    "iterator": ("c = itertools.count()\nf = lambda x: next(c)", "next(c)"),
    "loop": (function_of("c = itertools.count()", "for n in c: return n"), "next(c)"),
    "attribute": (function_of("", "f.n += 1", "return x") + "\nf.n = 0", "f.n"),
    "nonlocal": (
        "def make(n=0):\n def f(x):\n  nonlocal n\n  n += 1\n  return x\n return f\nf = make()",
        "f.__closure__[0].cell_contents",
    ),
    "method": (COUNTING.format("") + "\nf = c.count", "c.n"),
    "callable": (COUNTING.format("__call__ = count") + "\nf = c", "c.n"),
    "property": (COUNTING.format("p = property(count)") + "\nf = lambda x: c.p", "c.n"),
    "getattr": (COUNTING.format("__getattr__ = count") + "\nf = lambda x: c.p", "c.n"),
    "operator": (COUNTING.format("__add__ = count") + "\nf = lambda x: c + 1", "c.n"),
    "truth": (
        COUNTING.format("__len__ = count\n    def f(self, x): return x if self else -x")
        + "\nf = c.f",
        "c.n",
    ),
    "shadowed": ("log = []\nabs = log.append\nf = lambda x: abs(x) or x", "len(log)"),
    "rare": (
        function_of("log = []", "a = log", "if x[0] == 300: a += [1] * 200", "return x"),
        "len(log)",
    ),
}


@pytest.mark.parametrize("source, count", EFFECTS.values(), ids=EFFECTS)
def test_an_effect_happens_once_a_row(source, count):
    names = defined(source)
    dataset = rows().map(names["f"]).batch(50)
    dataset.explain()
    assert len(list(dataset)) == 4
    assert eval(count, names) == ROWS


@pytest.mark.parametrize(
    "line",
    [
        "print(x)",
        "x + np.random.rand()",
        "x + random.random()",
        "x + rng.random()",
        "x + time.time()",
        "logging.debug('row')",
        "open('file')",
        "x.tofile('file')",
        "np.save('file', x)",
        "x.__class__",
        "id(x)",
        "type(x)",
        "globals()",
        "eval('x')",
        "getattr(x, 'sum')()",
        "x is x",
        "import os",
        "not_defined",
        "with np.errstate(all='ignore'): pass",
    ],
)
def test_explain_names_the_line_that_is_not_proved(line):
    names = defined(function_of("", "x = x + 1", line, "return x"), rng=np.random.default_rng())
    assert "not vectorised: line 4 of f " in rows().map(names["f"]).explain()


def test_explain_names_the_line_that_has_no_rule():
    names = defined(function_of("", "x = x + 1", "return f'{x}'"))
    assert "not vectorised: line 4 of f turns a value into text" in rows().map(names["f"]).explain()


@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
def test_the_profile_says_what_happened():
    dataset = rows().map(lambda x: x + 1).map(str).batch(100)
    first, second = (stage.note for stage in hr.profile(dataset).stages[1:3])
    assert first == "vectorised" and second.startswith("not vectorised")
    assert "optimize is off" in hr.profile(by_row(dataset)).stages[1].note
    dataset = rows().map(lambda x: x[int(x[0]) // 390 * 5]).ignore_errors().batch(100)
    assert "of <lambda> raises IndexError" in hr.profile(dataset).stages[1].note


def test_an_unknown_python_proves_nothing(monkeypatch):
    monkeypatch.setattr(bytecode, "KNOWN_VERSIONS", set())
    assert "version of Python is not known" in rows().map(lambda x: x + 12345).explain()


def test_this_python_is_known():
    assert sys.version_info[:2] in bytecode.KNOWN_VERSIONS


SETTINGS = """
@dataclasses.dataclass(slots={})
class Scale:
    k: float = 1
    def __call__(self, x):
        return x * self.k
s = Scale()
"""

# Each has `f`, and a statement that changes what it returns.
CHANGES = {
    "global": ("k = 1\nf = lambda x: x * k", "k += 1"),
    "array": ("k = np.ones(2)\nf = lambda x: x * k", "k[0] += 1"),
    "large array": ("k = np.ones(99999)\nf = lambda x: x * k[:2]", "k[0] += 1"),
    "list": ("k = [1, 2]\nf = lambda x: x * k", "k[0] += 1"),
    "nested": ("k = {'a': ([1],)}\nf = lambda x: x * k['a'][0][0]", "k['a'][0][0] += 1"),
    "large dict": ("k = dict.fromkeys(range(999), 1)\nf = lambda x: x * k[5]", "k[5] += 1"),
    "set": ("k = set()\nf = lambda x: x * (1 in k)", "k ^= {1}"),
    "namespace": ("c = types.SimpleNamespace(k=1)\nf = lambda x: x * c.k", "c.k += 1"),
    "class": ("class C: k = 1\nf = lambda x: x * C.k", "C.k += 1"),
    "inherited": ("class C: k = 1\nc = C()\nf = lambda x: x * c.k", "c.k = c.k + 1"),
    "object": (SETTINGS.format(False) + "f = s", "s.k += 1"),
    "slots": (SETTINGS.format(True) + "f = lambda x: s(x)", "s.k += 1"),
    "closure": ("f = (lambda k: lambda x: x * k)(1)", "f.__closure__[0].cell_contents += 1"),
    "default": ("f = lambda x, k=1: x * k", "f.__defaults__ = (f.__defaults__[0] + 1,)"),
    "helper": ("g = lambda x: x\nf = lambda x: g(x)", "g = lambda x, g=g: g(x) + 1"),
    "builtin": ("f = lambda x: abs(x)", "abs = np.negative"),
    "to impure": (
        "g = abs\nf = lambda x: g(x)",
        "c = itertools.count(); g = lambda x: x + next(c)",
    ),
    "deleted": ("k = 1\nf = lambda x: x * k", "globals().pop('k', 0)"),
}


@pytest.mark.parametrize("source, change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("operator", ["map", "filter"])
@pytest.mark.parametrize("size", [3, 64])
def test_a_change_between_steps_takes_effect_at_once(source, change, operator, size):
    def steps(optimize):
        names = defined(source + "\ntest = lambda x: f(x)[0] % 5 < 4")
        dataset = rows().map(names["f"]) if operator == "map" else rows().filter(names["test"])
        dataset = dataset.batch(size).with_options(hr.Options(optimize=optimize))
        iterator, seen = iter(dataset), []
        for step in range(6):
            seen.append(outcome(map(next, [iterator])))
            assert step or is_vectorised(dataset) == optimize
            exec(change, names)
        return seen

    assert steps(True) == steps(False)
