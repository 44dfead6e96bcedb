import time
from collections.abc import Callable


def best_seconds(runs: int, work: Callable[[], object]) -> float:
    """The shortest of several runs, after one to warm up."""
    work()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
