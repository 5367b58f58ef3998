"""Timing without clocks, and loops that a new process can import quickly."""

from robustvit.bench.timing import Timing
from robustvit.errors import InputError


def sign_each_step(timer, path, letter):
    for _ in range(timer.total_steps):
        with path.open("a") as file:
            file.write(letter)
        timer.tick()


def refuse(timer):
    raise InputError("no such data")


class CountingTimer:
    def __init__(self, total_steps):
        self.total_steps, self.ticks = total_steps, 0

    def tick(self):
        self.ticks += 1


def scripted_timings(comparisons, repetitions, jobs=1):
    """Runs every loop for real, in this process, and reports that ours took 1 s a step and the others 3 s."""
    for loop in (loop for comparison in comparisons for loop in comparison.values()):
        loop(timer := CountingTimer(repetitions.total_steps))
        assert timer.ticks == repetitions.total_steps
    return [
        {name: Timing([1.0 if name in ("ours", "torch", "dali") else 3.0]) for name in each} for each in comparisons
    ]
