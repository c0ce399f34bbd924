"""Standing in for TensorFlow, for code that imports it by its own name."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any


class _Finder(MetaPathFinder, Loader):
    def __init__(self, packages: dict[str, str]) -> None:
        self._packages = packages

    def covers(self, name: str) -> bool:
        return name.partition(".")[0] in self._packages

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if self.covers(fullname) else None

    def exec_module(self, module: ModuleType) -> None:
        """An import gives whatever it then finds in `sys.modules`."""
        package, *inner = module.__name__.split(".")
        found = importlib.import_module(self._packages[package])
        try:
            for name in inner:
                found = getattr(found, name)
        except AttributeError as error:
            raise ModuleNotFoundError(str(error), name=module.__name__) from None
        self._register(module.__name__, found)

    def _register(self, name: str, found: Any) -> None:
        sys.modules[name] = found
        if not hasattr(found, "__path__"):  # Python asks no finder for what lies in such a module.
            for child, value in vars(found).items():
                is_own = str(getattr(value, "__name__", "")).startswith("headrace.tensorflow")
                if isinstance(value, ModuleType) and is_own:
                    sys.modules[f"{name}.{child}"] = value
                elif isinstance(value, SimpleNamespace):
                    self._register(f"{name}.{child}", value)


_marks: list[tuple[bool, set[str]]] = []  # For each open block: `datasets`, and the older modules.
_imported: dict[str, bool] = {}  # The modules that took ours for TensorFlow, and `datasets` then.


def _note_imports() -> None:
    for datasets, older in _marks:
        for name in [name for name in list(sys.modules) if name not in older]:
            values = list(getattr(sys.modules.get(name), "__dict__", {}).values())
            homes = (value.__name__ for value in values if type(value) is ModuleType)
            is_ours = name.partition(".")[0] in ("headrace", "tensorflow", "tensorflow_datasets")
            if not is_ours and any(home.startswith("headrace.tensorflow") for home in homes):
                _imported[name] = datasets


def _import_again(modules: dict[str, bool]) -> "Imports":
    for name, datasets in modules.items():
        if name not in sys.modules:
            with installed(datasets=datasets), contextlib.suppress(ImportError):
                importlib.import_module(name)
    return Imports()


class Imports:
    """Pickled ahead of a function, it has a worker import such modules as this process did."""

    def __reduce__(self) -> tuple[Any, ...]:
        _note_imports()
        return _import_again, (dict(_imported),)


@contextlib.contextmanager
def installed(*, datasets: bool = True) -> Iterator[None]:
    """Inside, `import tensorflow` and `import tensorflow_datasets` give headrace's, on any thread.

    Modules that were imported inside keep them afterwards. Import Keras before, not inside.

    Args:
        datasets: False leaves `tensorflow_datasets` alone.
    """
    packages = {"tensorflow": "headrace.tensorflow"}
    if datasets:
        packages["tensorflow_datasets"] = "headrace.tensorflow.tfds"
    finder = _Finder(packages)

    def remove() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if finder.covers(name)}

    earlier = remove()
    sys.meta_path.insert(0, finder)
    _marks.append(mark := (datasets, set(sys.modules)))
    try:
        yield
    finally:
        _note_imports()
        _marks.remove(mark)
        sys.meta_path.remove(finder)
        remove()
        sys.modules.update(earlier)
