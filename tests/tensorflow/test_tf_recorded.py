"""headrace.tensorflow gives the values, dtypes, shapes and refusals that TensorFlow gave."""

import pytest
from tf_cases import CASES, differences


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.txt")))
def test_recorded_cases(name):
    found = list(differences(name))
    assert not found, "\n".join([f"{len(found)} cases differ", *found[:60]])
