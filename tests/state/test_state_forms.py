"""States that fit other spellings of a pipeline."""

import pytest
from support import restored, saved, stream, values

import headrace as hr

BETWEEN = [lambda d: d, lambda d: d.prefetch(2), lambda d: d.with_options(hr.Options())]


@pytest.mark.parametrize("saved_with", BETWEEN)
@pytest.mark.parametrize("loaded_with", BETWEEN)
def test_what_stands_between_two_concatenates_does_not_matter(saved_with, loaded_with):
    def chain(between, last=4):
        return between(stream(2).concatenate(stream(3))).concatenate(stream(4).take(last)).batch(2)

    iterator, want = iter(chain(saved_with)), values(chain(saved_with))
    for position in range(1, len(want)):
        next(iterator)
        assert values(restored(chain(loaded_with), saved(iterator))) == want[position:]
    with pytest.raises(hr.CheckpointError, match="another pipeline"):
        restored(chain(loaded_with, 3), saved(iterator))
