"""The one rule for what counts as an array: NumPy's, PyTorch's and JAX's.

A framework's array keeps its type for as long as it is a row, and becomes NumPy's in a batch or a
source. Nothing here imports a framework: a value cannot belong to one that is not yet imported.
"""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from headrace._core.data.extras import require
from headrace._core.data.narrowing import Narrowing, beyond, convert_times, exact_limit

Array: TypeAlias = NDArray[Any]

_BUILT_IN_FLOATS = ("float16", "float32", "float64")


def _is_instance(value: object, module: str, name: str) -> bool:
    # With a default, since another thread may be half way through the import.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_torch(value: object) -> bool:
    return _is_instance(value, "torch", "Tensor")


def is_jax(value: Any) -> bool:
    """Random keys are left out: they have no NumPy dtype."""
    return _is_instance(value, "jax", "Array") and isinstance(value.dtype, np.dtype)


def is_tensor(value: object) -> bool:
    return is_torch(value) or is_jax(value)


def is_pandas(value: object, *kinds: str) -> bool:
    return any(_is_instance(value, "pandas", kind) for kind in kinds)


def is_scipy_sparse(value: object) -> bool:
    return any(_is_instance(value, "scipy.sparse", kind) for kind in ("spmatrix", "sparray"))


def named_dtype(name: str) -> np.dtype[Any]:
    """Also bfloat16 and the 8-bit floats, for which NumPy needs ml_dtypes."""
    if name.startswith(("bfloat", "float")) and name not in _BUILT_IN_FLOATS:
        require("ml_dtypes", "torch")
    return np.dtype(name)


def dtype_of(tensor: Any) -> np.dtype[Any]:
    """Raises TypeError for a dtype that NumPy cannot have, such as a quantised one."""
    return named_dtype(str(tensor.dtype).removeprefix("torch."))


def copy_tensor(tensor: Any) -> Any:
    """A tensor of the same kind, on the same device, whose memory nobody else can write to."""
    if is_torch(tensor):
        return tensor.clone()
    # JAX's arrays cannot be written to, but on a CPU one may share a NumPy buffer, which can.
    on_cpu = any(device.platform == "cpu" for device in tensor.devices())
    return tensor.copy().block_until_ready() if on_cpu else tensor


def _torch_to_numpy(tensor: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise TypeError(f"{name} is on {tensor.device}; move it to the host with .cpu()")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is a sparse tensor; call .to_dense(), or use hr.Sparse")
    try:
        array: Array = tensor.numpy(force=True)
    except TypeError:  # A dtype that NumPy itself lacks.
        bits = tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}"))
        array = bits.numpy().view(dtype_of(tensor))
    return array


def torch_from_numpy(array: Array) -> Any:
    """A CPU tensor that shares the memory of a plain array."""
    torch = require("torch", "torch")
    if array.dtype.isbuiltin != 2:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def to_numpy(value: Any, name: str) -> Array:
    """`np.asarray`, for every kind of array, and without a silent change of values."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if isinstance(value, list | tuple):
        if not isinstance(sample := first_item(value)[0], int | float) and is_torch(sample):
            value = _without_tensors(value, name)
    elif is_torch(value):
        return _torch_to_numpy(value, name)
    elif is_scipy_sparse(value):
        raise TypeError(
            f"{name} is a SciPy sparse matrix; call .toarray(), or make an hr.Sparse of it"
        )
    array = np.asarray(value)
    if array.ndim and array.dtype.kind in "fmM":
        _check_promotion(value, array, name)
    return array


def first_item(value: Any) -> tuple[Any, int]:
    """What nested lists begin with, and how many items they hold if they are even."""
    count = 1
    for _ in range(64):
        if not (isinstance(value, list | tuple) and value):
            break
        count, value = count * len(value), value[0]
    return value, count


def _without_tensors(value: Any, name: str) -> Any:
    if isinstance(value, list | tuple):
        return [_without_tensors(item, name) for item in value]
    return _torch_to_numpy(value, name) if is_torch(value) else value


def _check_promotion(value: Any, array: Array, name: str) -> None:
    """To give items one dtype, NumPy and pandas round integers among floats or missing values, and
    wrap times round among finer ones.
    """
    if array.dtype.kind in "mM" and isinstance(value, list | tuple):
        _check_times(value, array.dtype)
    if array.dtype != np.float64 or not beyond(array, limit := exact_limit(array.dtype)):
        return
    if is_pandas(value, "Series", "Index", "DataFrame"):
        value = value.astype(object)
    elif listed := getattr(value, "to_pylist", None) or getattr(value, "to_list", None):
        value = listed()  # Arrow's and Polars's columns.
    large = np.abs(array) >= limit
    pairs = zip(np.asarray(value, object)[large].tolist(), array[large].tolist(), strict=True)
    if any(isinstance(given, int | np.integer) and int(given) != held for given, held in pairs):
        remedy = "keep integers apart from floats and missing values, in an int64 array"
        Narrowing(name, remedy).report(array.dtype)


def _check_times(value: Any, dtype: np.dtype[Any]) -> None:
    if isinstance(value, list | tuple):
        for item in value:
            _check_times(item, dtype)
    elif getattr(value, "dtype", dtype) != dtype:
        convert_times(np.asarray(value), dtype)
