"""Numbers written the way the field writes them, such as 8/255."""

import math

from robustvit.errors import InputError


class Fraction(float):
    """A float that is also read from, and shown as, a ratio.

    >>> Fraction("8/255") == 8 / 255
    True
    >>> print(Fraction(8 / 255), Fraction("1e-4"))
    8/255 0.0001
    """

    def __new__(cls, value: float | str) -> "Fraction":
        numerator, slash, denominator = str(value).partition("/")
        try:
            number = float(numerator) / (float(denominator) if slash else 1)
        except (ValueError, ZeroDivisionError):
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f"{value!r} is not a number such as 0.03, 1e-4 or 8/255")
        return super().__new__(cls, number)

    def __str__(self) -> str:
        """Text that reads back as exactly this number."""
        levels = round(self * 255, 2)
        plain, ratio = repr(float(self)), f"{levels:g}/255"
        return ratio if levels / 255 == self and len(ratio) < len(plain) else plain
