"""Spreading kernels that release the GIL over the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

# Waking a thread costs about as much as this many elementary steps.
_WORTH_A_THREAD = 500_000
_CHUNK = 16  # inputs that `in_order` gives a thread at once
_limit: int | None = None


@cache
def cores() -> int:
    """The cores that this process may use, allowing for CPU affinity and container quotas."""
    import loky

    return loky.cpu_count()


def thread_count() -> int:
    return _limit or cores()


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    global _limit
    before, _limit = _limit, count
    try:
        yield
    finally:
        _limit = before


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a pool's threads do not survive a fork."""
    return ThreadPoolExecutor(cores(), thread_name_prefix="cbirbench")


def in_parallel(work: Callable[[slice], object], rows: int, steps_per_row: int) -> None:
    """Call `work` on slices that together cover `rows` rows, one slice a thread."""
    shares = min(rows, rows * steps_per_row // _WORTH_A_THREAD)
    if shares < 2 or (shares := min(shares, thread_count())) < 2:
        work(slice(0, rows))
        return
    mine, *theirs = (slice(rows * i // shares, rows * (i + 1) // shares) for i in range(shares))
    futures = [_pool(os.getpid()).submit(work, share) for share in theirs]
    work(mine)
    for future in futures:
        future.result()


def in_order[T, R](work: Callable[[T], R], inputs: Sequence[T]) -> Iterator[R]:
    """Results in order, from threads that never run far ahead of the reader."""
    if not inputs:
        return
    waiting: deque[Future[list[R]]] = deque()
    with ThreadPoolExecutor(thread_count()) as pool:
        for start in range(0, len(inputs), _CHUNK):
            waiting.append(pool.submit(list, map(work, inputs[start : start + _CHUNK])))
            if len(waiting) > 2 * thread_count():
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()
