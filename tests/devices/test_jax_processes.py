"""Global arrays and Orbax on two JAX processes. The runs are in support/jax_runs.py."""

import numpy as np
from support.two_ranks import needs_fork, results_of

import headrace as hr

ROWS, BATCH, STEPS, SAVED = 24, 8, 8, 4


@needs_fork
def test_shares_make_global_arrays_and_orbax_resumes_them(tmp_path):
    results = results_of("jax_runs", tmp_path)
    rows = hr.Dataset.range(ROWS).shuffle(ROWS, seed=1)
    want = np.array(list(rows.repeat().batch(BATCH).take(STEPS)))
    total = sum(2 * batch.sum() << (STEPS - 1 - step) for step, batch in enumerate(want))

    for rank, own in enumerate(np.split(want, 2, axis=1)):
        killed, resumed = results["killed"][rank], results["resumed"][rank]
        assert killed["global"][:SAVED] + resumed["global"] == want.tolist()
        assert killed["own"][:SAVED] + resumed["own"] == own.tolist()
        assert resumed["total"] == [total]
        assert resumed["two axes"] == [[[row, row] for row in rows.batch(BATCH).at(0)]]
        assert (
            "divided among 2 ranks, but device divides a batch among 1" in resumed["replicated"][0]
        )
        assert sorted(resumed["undivided"][0]) == list(range(ROWS))
        assert "make it dense" in resumed["ragged"][0]

    (alone,) = results["alone"]
    assert (alone["global"], alone["total"]) == (want[SAVED:].tolist(), [total])
