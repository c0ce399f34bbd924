"""AUTOTUNE's number of threads for a function. It changes the speed, and nothing else."""

from headrace._core.data.host import host

_SAMPLE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 10.0
_PAUSE_PER_SEARCH = 30  # The consumer waits during a search, so slow ones must be rare.
_CHEAPEST_THREADED_ROW = 20e-6  # Below this, threads spend their time waiting for the GIL.
_LEAST_SPEEDUP = 1.2
_FIRST_WAITING_THREADS = 32


class Tuning:
    """What AUTOTUNE has learnt about a function. It lasts from one epoch to the next.

    The function first runs inline and is timed. If it is slow enough, a search begins: a few rows
    run on some number of threads, then on twice or half as many, while the consumer waits. The
    fewest that are about as fast as any win. Searches are repeated, ever more rarely while their
    outcome stays the same.
    """

    def __init__(self) -> None:
        self.workers = 0  # Zero means inline.
        self._rows = -1  # The first block is left out: it pays for imports and cold caches.
        self._wall = self._cpu = 0.0
        self._pause = _SAMPLE_SECONDS
        self._next = 0  # The number of threads to try.
        self._rates: dict[int, float] = {}  # Of the search under way, in rows a second.
        self._searched = 0.0
        self._before = 0

    def record(self, rows: int, wall: float, cpu: float = 0.0) -> None:
        """A chunk outside a search."""
        if self._rows < 0:
            self._rows = 0
        else:
            self._rows += rows
            self._wall += wall / max(1, self.workers)
            self._cpu += cpu

    @property
    def is_due(self) -> bool:
        return bool(self._next) or (self._wall >= self._pause and self._rows > 0)

    def workers_to_try(self, most: int) -> int:
        """How many threads are worth a trial now, if any."""
        if self._next or not self.is_due:
            return min(self._next, most)
        rows, wall, busy = self._rows, self._wall, self._cpu / (self._wall or 1)
        self._rows, self._wall, self._cpu = 0, 0.0, 0.0
        self._pause = min(8 * self._pause, max(self._pause, _LONGEST_PAUSE_SECONDS))
        self._before, self._searched, self._rates = self.workers, 0.0, {}
        if self.workers:
            self._next = self.workers
        elif wall >= rows * _CHEAPEST_THREADED_ROW:
            self._rates, cores = {1: rows / wall}, host().cores
            waiting = min(round(cores / max(busy, 1e-3)), _FIRST_WAITING_THREADS)
            # More would leave a thread that holds the GIL waiting for a core.
            first = min(cores if busy > 0.5 else max(cores, waiting), most)
            self._next = first if first > 1 else 0
        return min(self._next, most)

    def judge(self, workers: int, rows: int, wall: float, cpu: float, most: int) -> None:
        """Take in a trial. `cpu` is that of the whole process."""
        rates = self._rates = {**self._rates, workers: rows / wall}
        # A trial has few rows, so its rate is noisy. Cores that were busy together are better
        # evidence that the function releases the GIL, and then it does not go back inline.
        if runs_together := workers > 1 and cpu > _LEAST_SPEEDUP * wall:
            rates.pop(1, None)
        best = min(n for n in rates if _LEAST_SPEEDUP * rates[n] >= max(rates.values()))
        cores = host().cores
        if best < cores:
            most = min(most, cores)
        elif cpu > wall * cores / 2:  # Only threads that wait may outnumber the cores.
            most = best
        more, fewer = min(2 * best, most), max(best // 2, 2 * runs_together)
        # Half as many need no trial if even at a perfect gain they would be slower.
        has_grown = any(
            rates[n] * fewer / n * _LEAST_SPEEDUP < rates[best] for n in rates if n < best
        )
        untried = [more] * (more not in rates) + [fewer] * (fewer not in rates and not has_grown)
        self._next, self._searched = next(filter(None, untried), 0), self._searched + wall
        self.workers = best if best > 1 else 0
        if not self._next:
            pause = self._pause if self.workers == self._before else _SAMPLE_SECONDS
            self._pause = max(pause, _PAUSE_PER_SEARCH * self._searched)
