"""hr.torch, the bridges to trainers, and copies to a device."""

import numpy as np

from support.sample_calls import numbers, sample

FRAMEWORK_CALLS = (
    "torch.",
    "accelerate.",
    "huggingface.",
    "lightning.",
    "orbax.",
    "Dataset.to_torch",
    "Dataset.prefetch_to_device",
    "one_host_numpy_dataset",
)
REFUSED = {"torch.DataLoader.load_state_dict": "not from hr.torch.DataLoader"}  # One needs torch.


class LazyAccelerator:
    """A real one from its first use on: the walk of the core must not import torch."""

    def __getattr__(self, name):
        import accelerate

        return getattr(accelerate.Accelerator(cpu=True), name)


def samples():
    state = iter(numbers()).state_dict()
    return {
        "one_host_numpy_dataset": sample(arrays=np.arange(4), colocate_with="cpu"),
        "torch.DataLoader": sample(dataset=range(6)),
        "torch.DataLoader.load_state_dict": sample(state_dict={}),
        "torch.TorchDataset": sample(plan=numbers()._plan),
        "torch.TorchDataset.load_state_dict": sample(state_dict=state),
        "torch.TorchDataset.skip": sample(count=1),
        "torch.TorchDataset.set_epoch": sample(epoch=1),
        "accelerate.prepare": sample(batches=numbers().batch(2), accelerator=LazyAccelerator()),
        "orbax.IteratorSave": sample(iterator=iter(numbers())),
        "orbax.IteratorRestore": sample(iterator=iter(numbers())),
        "Dataset.prefetch_to_device": sample(device="cpu"),
    }
