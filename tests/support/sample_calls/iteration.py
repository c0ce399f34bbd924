"""Iterating, saving and profiling."""

import numpy as np

import headrace as hr
from support.sample_calls import numbers, sample


def write_files():
    iter(numbers()).save("given/state.json")


def samples():
    state = iter(numbers()).state_dict()
    return {
        "Dataset": sample(plan=numbers()._plan),
        "Iterator": sample(plan=numbers()._plan),
        "Iterator.load_state_dict": sample(state_dict=state),
        "Iterator.skip": sample(count=1),
        "Origin": sample(source="a.txt", row=0),
        "Iterator.save": sample(path="state.json"),
        "Iterator.restore": sample(path="given/state.json"),
        "torch.TorchDataset.skip": sample(count=1),
        "numpy_input_fn": sample(x=np.arange(4), shuffle=True),
        "profile": sample(dataset=numbers()),
        "Profile": sample(**vars(hr.profile(numbers()))),
        "Profile.write": sample(writer=hr.summary.FileWriter("given/profile")),
    }
