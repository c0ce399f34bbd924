"""`tf.compat.v1.strings`, where `split` gives a `SparseTensor`."""

import sys
from typing import Any

from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.strings import text
from headrace.tensorflow.strings.each import texts
from headrace.tensorflow.tensor import Tensor


def split(
    input: Any = None,
    sep: Any = None,
    maxsplit: int = -1,
    result_type: str = "SparseTensor",
    source: Any = None,
    name: Any = None,
) -> Any:
    given = source if input is None else input
    rows = text.split(
        given if (values := texts(given)).shape else Tensor(values[None]), sep, maxsplit
    )
    return rows if result_type == "RaggedTensor" else rows.to_sparse()


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        return out_of_scope(__name__)(name)
    return getattr(sys.modules[__package__], name)
