"""Keras's DataParallel on two processes. The runs are in support/keras_runs.py."""

import pytest
from support.two_ranks import needs_fork, results_of

ROWS, STEPS, SAVED = 16, 8, 5


@needs_fork
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_two_processes_train_as_one_does_and_resume(backend, tmp_path):
    results = results_of("keras_runs", tmp_path, KERAS_BACKEND=backend, XLA_FLAGS="")
    (alone,) = results["alone"]
    for killed, resumed in zip(results["killed"], results["resumed"], strict=True):
        assert killed["losses"][:SAVED] + resumed["losses"] == pytest.approx(alone["losses"], 1e-5)
        assert resumed["weights"][0] == pytest.approx(alone["weights"][0], abs=1e-5)
        assert resumed["steps"] == [STEPS]
        assert resumed["rows"] == [ROWS, ROWS]
        assert resumed["own rows"] == [ROWS]
        assert "have saved different places" in resumed["apart"][0]
