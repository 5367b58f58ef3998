"""Timing rivals fairly: each in its own process, and in turns, so that a machine's moods reach all alike."""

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
class Turns:
    """`warmup` steps that are not timed, then `rounds` turns of `steps` steps."""

    rounds: int
    steps: int
    warmup: int

    @property
    def total_steps(self) -> int:
        return self.warmup + self.rounds * self.steps


class Clock:
    """A contestant calls `tick` after each step. Between its turns, that call waits."""

    def __init__(self, turns: Turns, referee: Connection) -> None:
        self.turns = turns
        self._referee = referee
        self._ticks = 0
        self._started = 0.0

    def tick(self) -> None:
        self._ticks += 1
        if self._ticks < self.turns.warmup or (self._ticks - self.turns.warmup) % self.turns.steps:
            return
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._referee.send((time.perf_counter() - self._started, _peak_memory()))
        self._referee.recv()
        self._started = time.perf_counter()


# Takes a Clock, and runs its turns's total_steps. It must be picklable.
Contestant = Callable[[Clock], None]


@dataclass
class Timing:
    """Seconds for one step in each turn, and the process's peak memory in MB, warm-up included."""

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


def race(heats: list[dict[str, Contestant]], turns: Turns, jobs: int = 1) -> list[dict[str, Timing]]:
    """Time each heat's contestants in turns. `jobs` heats warm up at once, but only one process is timed at a time."""
    require_range("jobs", jobs, 1)
    results = []
    with tqdm(desc="bench", total=turns.rounds * sum(map(len, heats)), unit="turn") as progress:
        for first in range(0, len(heats), jobs):
            with _started(heats[first : first + jobs], turns) as ready_heats:
                results += [_take_turns(heat, turns, progress) for heat in ready_heats]
    return results


def _take_turns(heat: dict[str, Connection], turns: Turns, progress: Any) -> dict[str, Timing]:
    timings = {name: Timing() for name in heat}
    for _ in range(turns.rounds):
        for name, line in heat.items():
            line.send("go")
            seconds, timings[name].peak_memory = _receive(line)
            timings[name].seconds.append(seconds / turns.steps)
            progress.update()
    return timings


@contextmanager
def _started(heats: list[dict[str, Contestant]], turns: Turns) -> Iterator[list[dict[str, Connection]]]:
    context = multiprocessing.get_context("spawn")
    lines: list[dict[str, Connection]] = [{} for _ in heats]
    processes = []
    try:
        for heat, heat_lines in zip(heats, lines, strict=True):
            for name, contestant in heat.items():
                heat_lines[name], far_end = context.Pipe()
                processes.append(context.Process(target=_compete, args=(contestant, turns, far_end)))
                processes[-1].start()
                far_end.close()
        for heat_lines in lines:
            for line in heat_lines.values():
                _receive(line)
        yield lines
    finally:
        # A contestant that finds its line closed winds itself up.
        for heat_lines in lines:
            for line in heat_lines.values():
                line.close()
        for process in processes:
            process.join()


def _compete(contestant: Contestant, turns: Turns, referee: Connection) -> None:
    try:
        contestant(Clock(turns, referee))
    except InputError as error:
        referee.send(error)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        referee.send(MemoryError())
    except (EOFError, ConnectionError):
        pass


def _receive(line: Connection) -> Any:
    try:
        message = line.recv()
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
