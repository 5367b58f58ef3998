"""Running file reads ahead of their consumer, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Value = TypeVar("Value")

SCAN_CHUNK = 64


def default_workers(processes: int = 1) -> int:
    """Threads for one of `processes` that share the cores which this job may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(16, cores // processes))


def map_ahead(function: Callable[[Item], Value], items: Iterable[Item], workers: int, ahead: int) -> Iterator[Value]:
    """`map` on threads, in order, never more than `ahead` items in front of the consumer."""
    pending: deque[Future[Value]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # No waiting: an abandoned iterator may be collected on one of the pool's own threads.
        pool.shutdown(wait=False, cancel_futures=True)


def scan(function: Callable[[Item], Value], items: Sequence[Item], doing: str) -> Iterator[Value]:
    """One threaded pass over many images, with a progress bar if it takes long."""
    workers = default_workers()
    chunks = (items[start : start + SCAN_CHUNK] for start in range(0, len(items), SCAN_CHUNK))
    with tqdm(total=len(items), desc=doing, unit=" images", delay=2, mininterval=1, leave=False) as bar:
        for values in map_ahead(lambda chunk: [function(item) for item in chunk], chunks, workers, 2 * workers):
            bar.update(len(values))
            yield from values
