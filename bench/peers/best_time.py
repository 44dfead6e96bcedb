import time
from collections.abc import Callable

ENOUGH_SECONDS = 20


def best_seconds(runs: int, work: Callable[[], object]) -> float:
    """The shortest of a run to warm up and several more, as many as start within ENOUGH_SECONDS."""
    times: list[float] = []
    while len(times) <= runs and sum(times) < ENOUGH_SECONDS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
