"""The hash behind buckets and crosses. The sums were recorded from the FarmHash library."""

import numpy as np
import pytest

from headrace._core.data.elements import object_array
from headrace.feature_column.hashing import buckets, fingerprints


@pytest.mark.parametrize(
    ("shortest", "too_long", "total"),
    [
        (0, 4, 1439518759260256691),
        (4, 8, 10108672497018748782),
        (8, 17, 8088698334639271105),
        (17, 33, 3663996704679924147),
        (33, 65, 14921319957042923455),
        (65, 129, 12294275053016148079),
        (129, 300, 17728098304384135126),
    ],
)
def test_every_length_has_farmhashs_value(shortest, too_long, total):
    texts = [bytes((7 * i + n) % 256 for i in range(n)) for n in range(shortest, too_long)]
    assert sum(fingerprints(object_array(texts)).tolist()) % 2**64 == total


@pytest.mark.parametrize("salt", [None, (1, 2)])
def test_integers_and_text_are_hashed_as_their_bytes(salt):
    numbers = np.array([0, -1, 2**63 - 1, -(2**63)])
    for values in (numbers, numbers[::-1], np.array(["é", "", "Łódź"], object)[::2]):
        encoded = object_array([str(value).encode() for value in values])
        assert buckets(values, 2**62, salt).tolist() == buckets(encoded, 2**62, salt).tolist()


def test_integers_of_every_length_are_hashed_as_their_digits():
    rng = np.random.default_rng(0)
    edges = [10**digits + step for digits in range(11) for step in (-1, 0, 1)]
    numbers = np.r_[
        edges, np.arange(10_000) * 10_001, (10 ** rng.uniform(0, 9, 10_000)).astype(int)
    ]
    encoded = object_array([str(number).encode() for number in numbers.tolist()])
    assert np.array_equal(fingerprints(numbers), fingerprints(encoded))
