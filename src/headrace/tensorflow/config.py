"""`tf.config`. Programs call it to keep TensorFlow off their GPUs, which nothing here touches."""

from typing import Any, NamedTuple

from headrace.tensorflow.scope import Namespace, out_of_scope


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [PhysicalDevice("/physical_device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Only the CPU is ever used."""


def run_functions_eagerly(run_eagerly: bool) -> None:
    """They always are."""


get_visible_devices = list_physical_devices
experimental = Namespace(
    f"{__name__}.experimental",
    get_visible_devices=get_visible_devices,
    list_physical_devices=list_physical_devices,
    set_visible_devices=set_visible_devices,
)
__getattr__ = out_of_scope(__name__)
