"""hr.torch, and copies to a device."""

import numpy as np

from support.sample_calls import numbers, sample

FRAMEWORK_CALLS = (
    "torch.",
    "Dataset.to_torch",
    "Dataset.prefetch_to_device",
    "one_host_numpy_dataset",
)


def samples():
    state = iter(numbers()).state_dict()
    return {
        "one_host_numpy_dataset": sample(arrays=np.arange(4), colocate_with="cpu"),
        "torch.TorchDataset": sample(plan=numbers()._plan),
        "torch.TorchDataset.load_state_dict": sample(state_dict=state),
        "Dataset.prefetch_to_device": sample(device="cpu"),
    }
