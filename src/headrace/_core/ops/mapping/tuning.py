"""AUTOTUNE's choice between threads and none. It changes the speed, and nothing else."""

from headrace._core.data.host import host

_SAMPLE_SECONDS = 0.01
_CHEAPEST_THREADED_ROW = 20e-6  # Below this, threads spend their time waiting for the GIL.
_LEAST_SPEEDUP = 1.2
_MOST_WAITING_THREADS = 32


class Tuning:
    """What AUTOTUNE has learnt about a function. It lasts from one epoch to the next.

    The function first runs inline and is timed. If it is slow enough, a few rows run on threads
    while the consumer waits, and the faster way wins. A lost trial is repeated ever more rarely.
    """

    def __init__(self) -> None:
        self.workers = 0  # Zero means inline.
        self.row_seconds = 0.0
        self._rows = -1  # The first block is left out: it pays for imports and cold caches.
        self._wall = self._cpu = 0.0
        self._next_trial = _SAMPLE_SECONDS

    def record(self, rows: int, wall: float, cpu: float) -> None:
        if self._rows < 0:
            self._rows = 0
        else:
            self._rows += rows
            self._wall += wall
            self._cpu += cpu

    def workers_to_try(self) -> int:
        """How many threads are worth a trial now, if any."""
        if self._wall < self._next_trial or not self._rows:
            return 0
        self.row_seconds = self._wall / self._rows
        busy = max(self._cpu / self._wall, 1 / _MOST_WAITING_THREADS)
        self._rows, self._wall, self._cpu = 0, 0.0, 0.0
        self._next_trial = min(8 * self._next_trial, 10.0)
        if self.row_seconds < _CHEAPEST_THREADED_ROW:
            return 0
        cores = host().cores
        if busy > 0.5:  # More would leave a thread that holds the GIL waiting for a core.
            return cores
        return max(cores, min(round(cores / busy), _MOST_WAITING_THREADS))

    def judge(self, workers: int, rows: int, wall: float) -> None:
        if rows * self.row_seconds > _LEAST_SPEEDUP * wall:
            self.workers = workers
