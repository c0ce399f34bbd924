"""PyTorch's devices."""

from typing import Any

import numpy as np
import torch

from headrace._core.data.arrays import is_jax
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace._core.devices.target import Target, map_arrays


def as_tensor(value: Any) -> torch.Tensor:
    """A tensor that shares the memory of a numeric array, unless that cannot be written to."""
    if isinstance(value, torch.Tensor):
        return value
    array = np.array(value) if is_jax(value) else np.asarray(value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.copy()  # PyTorch has no such strides.
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    try:
        return torch.from_numpy(array)
    except TypeError:
        raise DataError(f"is {array.dtype}, which PyTorch lacks; cast it with map") from None


class TorchTarget(Target):
    def __init__(self, device: torch.device) -> None:
        self.device = device

    def __str__(self) -> str:
        return f"torch {self.device}"

    def send(self, element: Any) -> Any:
        return map_arrays(lambda array, _: as_tensor(array).to(self.device), element)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return torch.empty(shape, dtype=as_tensor(np.empty(0, dtype)).dtype, device=self.device)

    def write(self, table: Any, start: int, rows: Array) -> Any:
        table[start : start + len(rows)].copy_(as_tensor(rows))
        return table

    def take(self, table: Any, positions: Array) -> Any:
        # index_select lacks kernels for the wide unsigned types, whose bits are all that matter.
        signed = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
        bits = table.view(signed.get(table.dtype, table.dtype))
        return bits.index_select(0, self._positions(positions)).view(table.dtype)

    def _positions(self, positions: Array) -> torch.Tensor:
        return torch.tensor(positions, device=self.device)


class CudaTarget(TorchTarget):
    """Copies from pinned memory on a stream of its own, so that copying overlaps computing."""

    def __init__(self, device: torch.device) -> None:
        # The current device is a setting of the calling thread, not of the prefetch thread.
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index))
        self._stream = torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]

    def send(self, element: Any) -> Any:
        tensors = []

        def copy(array: Any, _: bool) -> torch.Tensor:
            # PyTorch's pinned allocator keeps the staging buffer until this copy has finished.
            tensor = as_tensor(array)
            if not tensor.is_cpu or tensor.is_sparse:  # Its maker has placed it.
                return tensor
            tensors.append(tensor.pin_memory().to(self.device, non_blocking=True))
            return tensors[-1]

        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            return map_arrays(copy, element), tensors, self._stream.record_event()

    def _positions(self, positions: Array) -> torch.Tensor:
        # A blocking copy would wait for all that the stream holds, such as the last training step.
        return torch.tensor(positions, device="cpu").pin_memory().to(self.device, non_blocking=True)

    def receive(self, sent: Any) -> Any:
        element, tensors, copied = sent
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(copied)
        for tensor in tensors:
            # Otherwise the next copy could reuse this memory while the consumer still reads it.
            tensor.record_stream(consumer)
        return element


def torch_target(name: str, device: Any) -> Target:
    try:
        device = device.device if isinstance(device, torch.Tensor) else torch.device(device)
        torch.empty(0, device=device)
    except Exception as error:  # PyTorch raises anything from AssertionError to ImportError.
        reason = str(error).partition("\n")[0][:300]
        raise ValueError(f"{name} {device!r:.80} is not a usable device: {reason}") from None
    return CudaTarget(device) if device.type == "cuda" else TorchTarget(device)
