"""Spans of time as people write and read them, and a limit on the time that work may take."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from robustvit.errors import InputError

UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_SPAN = re.compile(r"(\d+\.?\d*|\.\d+)\s*(d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*")
# Less of a job than this says too little about the rest.
TELLING_SHARE, TELLING_SECONDS, LONGEST_SILENCE = 0.05, 5, 120
_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(BaseException):
    """The time is spent, and the work can be resumed. Like Ctrl-C, it is no failure for a handler to absorb."""


def read_span(text: str) -> float:
    """In seconds.

    >>> read_span("25m"), read_span("1h 30min"), read_span("1.5 Hours")
    (1500.0, 5400.0, 5400.0)
    """
    plain = text.strip().lower()
    seconds = sum(float(number) * UNITS[unit[0]] for number, unit in _SPAN.findall(plain))
    if _SPAN.sub("", plain) or not seconds:
        raise InputError(f"{text!r} is not a span of time with its unit, such as 90s, 25m or 1h30m")
    return seconds


def spell_span(seconds: float) -> str:
    """In the largest unit of which there are two.

    >>> [spell_span(seconds) for seconds in (0.2, 95, 200, 5400, 9000, 4e6)]
    ['1 s', '95 s', '3.3 min', '90 min', '2.5 h', '46 days']
    """
    for name, unit in zip(("days", "h", "min"), UNITS.values(), strict=False):
        if (count := seconds / unit) >= 2:
            return f"{count:.1f} {name}" if count < 10 else f"{count:,.0f} {name}"
    return f"{max(seconds, 1):.0f} s"


def spell_cost(seconds: float, shorter: str) -> str:
    """An estimate as a sentence. Past a day, it goes on to say what is `shorter`."""
    advice = f" That is more than a day. For a shorter job, {shorter}." if seconds > UNITS["d"] else ""
    return f"This will take about {spell_span(seconds)} on this machine.{advice}"


def time_left(done: float, total: float, seconds: float) -> str:
    """For a progress line, from work that is finished and the time that it took. Empty until that means something.

    >>> time_left(25, 100, seconds=60), time_left(1, 100, seconds=60), time_left(50, 100, seconds=1)
    ('about 3.0 min left', '', '')
    """
    is_telling = seconds >= LONGEST_SILENCE or (seconds >= TELLING_SECONDS and done >= TELLING_SHARE * total)
    return f"about {spell_span(seconds * (total - done) / done)} left" if is_telling and 0 < done < total else ""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Within, work stops with OutOfTime at its first safe point after this long."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def seconds_left() -> float:
    return _deadline.get() - time.monotonic()


def require_time() -> None:
    if seconds_left() <= 0:
        raise OutOfTime
