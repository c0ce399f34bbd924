"""PyTorch's devices."""

import functools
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
    """Copies from pinned memory on a stream of its own, so that copying overlaps computing.

    Only `bound` touches CUDA: a rank may choose its GPU after it has built its dataset.
    """

    _stream: Any = None

    def bound(self) -> Target:
        index = torch.cuda.current_device() if self.device.index is None else self.device.index
        target = CudaTarget(torch.device("cuda", index))
        target._stream = _copy_stream(index)
        return target

    def send(self, element: Any) -> Any:
        tensors, makers = [], set()

        def copy(array: Any, _: bool) -> torch.Tensor:
            tensor = as_tensor(array)
            if tensor.is_cpu and tensor.layout == torch.strided:
                # PyTorch's pinned allocator keeps the staging buffer until this copy has finished.
                with torch.cuda.stream(self._stream):
                    tensor = tensor.pin_memory().to(self.device, non_blocking=True)
            else:
                # Its maker's kernels may still be running. A copy from another GPU waits for them.
                tensor = tensor.to(self.device)
                makers.add(torch.cuda.current_stream(self.device))
            if tensor.layout == torch.strided:
                tensors.append(tensor)
            return tensor

        with torch.cuda.device(self.device):
            element = map_arrays(copy, element)
            return element, tensors, [stream.record_event() for stream in (self._stream, *makers)]

    def _positions(self, positions: Array) -> torch.Tensor:
        # A blocking copy would wait for all that the stream holds, such as the last training step.
        return torch.tensor(positions, device="cpu").pin_memory().to(self.device, non_blocking=True)

    def receive(self, sent: Any) -> Any:
        element, tensors, events = sent
        consumer = torch.cuda.current_stream(self.device)
        for event in events:
            consumer.wait_event(event)
        for tensor in tensors:
            # Otherwise the next copy could reuse this memory while the consumer still reads it.
            tensor.record_stream(consumer)
        return element


@functools.cache
def _copy_stream(index: int) -> Any:
    """One for all passes, since PyTorch caches freed memory for each stream apart."""
    return torch.cuda.Stream(index)  # type: ignore[no-untyped-call]


def torch_target(name: str, device: Any) -> Target:
    try:
        device = device.device if isinstance(device, torch.Tensor) else torch.device(device)
        # Allocating would start CUDA, which a process that forks or changes its GPU must not.
        if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
            torch.empty(0, device=device)
    except Exception as error:  # PyTorch raises anything from AssertionError to ImportError.
        reason = str(error).partition("\n")[0][:300]
        raise ValueError(f"{name} {device!r:.80} is not a usable device: {reason}") from None
    return CudaTarget(device) if device.type == "cuda" else TorchTarget(device)
