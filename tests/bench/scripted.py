"""A race without processes or clocks."""

from robustvit.bench.timing import Timing


class CountingClock:
    def __init__(self, turns):
        self.turns, self.ticks = turns, 0

    def tick(self):
        self.ticks += 1


def scripted_race(heats, turns, jobs=1):
    """Runs every contestant for real, in this process, and reports that ours took 1 s a step and the others 3 s."""
    for contestant in (contestant for heat in heats for contestant in heat.values()):
        contestant(clock := CountingClock(turns))
        assert clock.ticks == turns.total_steps
    return [{name: Timing([1.0 if name in ("ours", "torch", "dali") else 3.0]) for name in heat} for heat in heats]
