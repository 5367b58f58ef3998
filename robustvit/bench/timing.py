"""Timing loops fairly: each in its own process, and interleaved, so that the machine's load affects all alike."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from robustvit.errors import InputError, is_out_of_memory, require_range


@dataclass(frozen=True)
class Repetitions:
    """`warmup` steps that are not timed, and then `rounds` timings of `steps` steps each."""

    rounds: int
    steps: int
    warmup: int

    @property
    def total_steps(self) -> int:
        return self.warmup + self.rounds * self.steps


class Timer:
    """A loop calls `tick` after each of its `total_steps`. While another loop is being timed, that call waits."""

    def __init__(self, repetitions: Repetitions, parent: Connection) -> None:
        self.total_steps = repetitions.total_steps
        self._steps_per_round = repetitions.steps
        self._parent = parent
        self._timed_steps = -repetitions.warmup
        self._started = 0.0

    def tick(self) -> None:
        self._timed_steps += 1
        if self._timed_steps < 0 or self._timed_steps % self._steps_per_round:
            return
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._parent.send((time.perf_counter() - self._started, _peak_memory()))
        self._parent.recv()
        self._started = time.perf_counter()


# The loops that are compared with each other, by name. They must be picklable.
Comparison = dict[str, Callable[[Timer], None]]


@dataclass
class Timing:
    """Seconds for one step in each round, and the process's peak memory in MB, warm-up included."""

    seconds: list[float] = field(default_factory=list)
    peak_memory: dict[str, int] = field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def summary(self, images_per_step: int) -> dict[str, Any]:
        return {
            "images_per_second": images_per_step / self.median,
            "slowest": images_per_step / max(self.seconds),
            "fastest": images_per_step / min(self.seconds),
            "peak_memory_mb": self.peak_memory,
        }


def time_interleaved(comparisons: list[Comparison], repetitions: Repetitions, jobs: int = 1) -> list[dict[str, Timing]]:
    """`jobs` comparisons warm up at once, but only one process is ever timed at a time."""
    require_range("jobs", jobs, 1)
    results = []
    with tqdm(desc="bench", total=repetitions.rounds * sum(map(len, comparisons)), unit="round") as progress:
        for first in range(0, len(comparisons), jobs):
            with _warmed_up(comparisons[first : first + jobs], repetitions) as groups:
                results += [_time_rounds(pipes, repetitions, progress) for pipes in groups]
    return results


def _time_rounds(pipes: dict[str, Connection], repetitions: Repetitions, progress: Any) -> dict[str, Timing]:
    timings = {name: Timing() for name in pipes}
    for _ in range(repetitions.rounds):
        for name, pipe in pipes.items():
            pipe.send("go")
            seconds, timings[name].peak_memory = _receive(pipe)
            timings[name].seconds.append(seconds / repetitions.steps)
            progress.update()
    return timings


@contextmanager
def _warmed_up(comparisons: list[Comparison], repetitions: Repetitions) -> Iterator[list[dict[str, Connection]]]:
    """Start a process for each loop, and give the pipes to them once all are ready to be timed."""
    context = multiprocessing.get_context("spawn")
    groups: list[dict[str, Connection]] = [{} for _ in comparisons]
    children = []
    try:
        for comparison, pipes in zip(comparisons, groups, strict=True):
            for name, loop in comparison.items():
                pipes[name], far_end = context.Pipe()
                process = context.Process(target=_run_loop, args=(loop, repetitions, far_end))
                process.start()
                far_end.close()
                children.append((process, pipes[name]))
        for _, pipe in children:
            _receive(pipe)
        yield groups
    finally:
        # A child ends when it finds its pipe closed.
        for _, pipe in children:
            pipe.close()
        for process, _ in children:
            process.join()


def _run_loop(loop: Callable[[Timer], None], repetitions: Repetitions, parent: Connection) -> None:
    try:
        loop(Timer(repetitions, parent))
    except InputError as error:
        parent.send(error)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        parent.send(MemoryError())
    except (EOFError, ConnectionError):
        pass


def _receive(pipe: Connection) -> Any:
    try:
        message = pipe.recv()
    except EOFError:
        raise InputError("a benchmark's process died, perhaps for lack of memory: try a smaller --batch_size") from None
    if isinstance(message, Exception):
        raise message
    return message


def _peak_memory() -> dict[str, int]:
    if torch.cuda.is_initialized():
        allocated, reserved = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
        return {"gpu_allocated": allocated // 2**20, "gpu_reserved": reserved // 2**20}
    # Linux alone. getrusage is no substitute, as a child starts from its parent's peak.
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return {"resident": int(peak[1]) // 2**10} if peak else {}
