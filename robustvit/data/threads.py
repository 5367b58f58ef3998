"""Running file reads ahead of their consumer, in bounded memory."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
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


def progress(items: Iterable[Item], doing: str, total: int | None = None, unit: str = "images") -> Iterator[Item]:
    """With a bar if they take long. A log file gets few of its frames."""
    interval = 1 if sys.stderr.isatty() else 30
    yield from tqdm(items, doing, total, unit=f" {unit}", delay=2, mininterval=interval, leave=False)


def scan(function: Callable[[Item], Value], items: Sequence[Item], doing: str) -> Iterator[Value]:
    """One threaded pass over many images."""
    workers = default_workers()
    chunks = (items[start : start + SCAN_CHUNK] for start in range(0, len(items), SCAN_CHUNK))
    values = map_ahead(lambda chunk: [function(item) for item in chunk], chunks, workers, 2 * workers)
    return progress(chain.from_iterable(values), doing, len(items))
