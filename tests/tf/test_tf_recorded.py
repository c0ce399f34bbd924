"""headrace.tensorflow gives the values, dtypes, shapes and refusals that TensorFlow gave."""

import numpy as np
import pytest
from tf_cases import CASES, differences


@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.txt")))
def test_recorded_cases(name):
    with np.errstate(all="ignore"):  # As inside a pipeline.
        found = list(differences(name))
    assert not found, "\n".join([f"{len(found)} cases differ", *found[:60]])
