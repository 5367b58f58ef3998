"""The error for bad input, and the checks that raise it."""

import math

from pydantic import ValidationError


class InputError(ValueError):
    """Something the user can fix. The command line prints its one-line message and no traceback."""


class FormatError(InputError):
    """A file that a later robustvit wrote. It is not damaged, and must not be replaced."""


def require_format(origin: object, found: object, readable: int) -> None:
    if found != readable:
        raise FormatError(f"{origin} has format {found}, and this robustvit reads {readable}: upgrade it")


def require_range(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse a setting outside [low, high]. None, which stands for a default, passes."""
    if value is not None and not (math.isfinite(value) and low <= value <= high):
        allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} must be {allowed}, not {value:g}")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def first_fault(error: ValidationError, *section: str) -> str:
    """The first of pydantic's complaints, after its dotted key."""
    fault = error.errors()[0]
    given = f", not {fault['input']!r}" if isinstance(fault["input"], str) and "should" in fault["msg"] else ""
    return f"{'.'.join(map(str, (*section, *fault['loc'])))}: {fault['msg']}{given}"
