"""`tf.autograph`. Python's control flow runs as it is written, so its directives do nothing."""

from typing import Any

from headrace.tensorflow.scope import Namespace, out_of_scope


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """Nothing is converted, so nothing is logged."""


def _set_loop_options(*args: Any, **kwargs: Any) -> None:
    """Shapes may change from one turn to the next anyway."""


def _do_not_convert(func: Any = None) -> Any:
    return _do_not_convert if func is None else func


experimental = Namespace(
    f"{__name__}.experimental", do_not_convert=_do_not_convert, set_loop_options=_set_loop_options
)
__getattr__ = out_of_scope(__name__)
