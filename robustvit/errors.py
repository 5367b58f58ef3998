"""The error for bad input, and the checks that raise it."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

# The exit code of a result that misses what was asked of it. A crash is 1, and bad input 2.
FAILED_GATE = 3


class InputError(ValueError):
    """Something the user can fix. The command line prints its one-line message and no traceback."""


class FormatError(InputError):
    """A file that a later robustvit wrote. It is not damaged, and must not be replaced."""


def require_format(origin: object, found: object, readable: int, *earlier: int) -> None:
    if found not in (readable, *earlier):
        raise FormatError(f"{origin} has format {found}, and this robustvit reads {readable}: upgrade it")


def require_range(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse a setting outside [low, high]. None, which stands for a default, passes."""
    if value is not None and not (low <= value <= high and abs(value) != math.inf):
        allowed = f"at least {_shown(low)}" if high == math.inf else f"between {_shown(low)} and {_shown(high)}"
        raise InputError(f"{name} must be {allowed}, not {_shown(value)}")


def _shown(number: float) -> str:
    return str(number) if isinstance(number, int) else f"{number:g}"


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for this only on a GPU, so its allocators are known by their words."""
    words = "out of memory|can't allocate memory|not enough memory|bad_alloc"
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(re.search(words, str(error))))


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def first_fault(error: ValidationError, *section: str) -> str:
    """The first of pydantic's complaints, after its dotted key."""
    fault = error.errors()[0]
    given = f", not {fault['input']!r}" if isinstance(fault["input"], str) and "should" in fault["msg"] else ""
    return f"{'.'.join(map(str, (*section, *fault['loc'])))}: {fault['msg']}{given}"


@contextmanager
def decoding(origin: object) -> Iterator[None]:
    """Call `origin` damaged if what was read from it does not have the shape that the code within expects."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = first_fault(error) if isinstance(error, ValidationError) else first_line(error)
        raise InputError(f"{origin} is damaged: {cause}") from error
