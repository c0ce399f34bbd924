"""What happens when a program asks for a part of TensorFlow that is not here."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn


def out_of_scope(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for the module with this `__name__`."""

    def refuse(name: str) -> NoReturn:
        written = module.replace("headrace.tensorflow", "tf")
        raise AttributeError(
            f"headrace.tensorflow has no {written}.{name}. It holds the part of TensorFlow that "
            "input pipelines use; models, gradients and graph execution are out of scope"
        )

    return refuse


class Namespace(SimpleNamespace):
    """Stands for a small module of TensorFlow's, whose `__name__` would be `module`."""

    __slots__ = ("_module",)

    def __init__(self, module: str = "tf", /, **members: Any) -> None:
        super().__init__(**members)
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return out_of_scope(self._module)(name)
