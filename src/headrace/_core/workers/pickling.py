"""Pickles for and from workers. Large arrays stay out of them, so that they need not be copied."""

import io
import os
import pickle
import sys
import weakref
from typing import Any

import cloudpickle
import numpy as np

from headrace._core.plan.kept import Identity
from headrace._core.run import global_generators

SMALLEST_SEPARATE_ARRAY = 32 << 10

_identities: weakref.WeakValueDictionary[bytes, Identity] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[Identity, bytes] = weakref.WeakKeyDictionary()


def _identity(token: bytes) -> Identity:
    """One object in each process, however often it is sent: caches and journals go by it."""
    if (identity := _identities.get(token)) is None:
        identity = _identities.setdefault(token, Identity())
        _tokens[identity] = token
    return identity


def _token(identity: Identity) -> bytes:
    token = _tokens.setdefault(identity, os.urandom(16))
    _identities[token] = identity
    return token


def _tensor(raw: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    return sys.modules["torch"].from_numpy(raw).view(dtype).view(shape)


def _is_plain_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not getattr(torch, "Tensor", None):
        return False
    is_special = value.requires_grad or value.is_quantized or value.is_nested or vars(value)
    return value.is_cpu and value.layout == torch.strided and not is_special and value.numel() > 0


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """With cloudpickle, since lambdas and classes of the main script have no importable name."""

    def __init__(self, smallest_separate: int = SMALLEST_SEPARATE_ARRAY) -> None:
        arrays: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if is_large := buffer.raw().nbytes >= smallest_separate:
                arrays.append(buffer.raw())
            return not is_large

        self._file, self._arrays = io.BytesIO(), arrays
        super().__init__(self._file, 5, stays_inside)

    def apart(self, value: Any) -> tuple[bytes, list[memoryview]]:
        """A pickle, and the memory of the large arrays that are left out of it."""
        self.dump(value)
        return self._file.getvalue(), self._arrays

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return (value if value.flags.forc else value.copy()).__reduce_ex__(5)
        if kind is Identity:
            return _identity, (_token(value),)
        if name := global_generators.name_of(value):
            return global_generators.named, (name,)
        if _is_plain_tensor(value) and value.is_contiguous():
            flat = value.resolve_conj().resolve_neg().as_strided([value.numel()], [1])
            raw = flat.view(sys.modules["torch"].uint8).numpy()
            return _tensor, (raw, value.dtype, tuple(value.shape))
        return super().reducer_override(value)
