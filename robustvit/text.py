"""Users' names for files and classes, as text that can be compared, printed and saved."""

import re
import unicodedata

# How Python holds the bytes of a file name that are not UTF-8.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# Controls, line and paragraph separators, overrides of the text's direction, and surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def as_text(name: str) -> str:
    r"""The name in Unicode's composed form. Bytes that are not UTF-8 are read as Western European.

    >>> as_text("cafe\u0301") == as_text("caf\udce9") == "caf\u00e9"
    True
    """
    valid = _STRAY_BYTE.sub(lambda byte: bytes([ord(byte[0]) & 0xFF]).decode("cp1252", "backslashreplace"), name)
    return unicodedata.normalize("NFC", valid)


def valid_text(text: str) -> str:
    r"""A file's name need not be UTF-8, and Python keeps its other bytes as surrogates, which nothing can write.

    >>> valid_text("caf\udce9") == "caf\N{REPLACEMENT CHARACTER}"
    True
    """
    return re.sub("[\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)


def printable(text: str) -> str:
    r"""With an escape for each character that a terminal would obey, or that cannot be encoded.

    >>> print(printable("a\nb\x1b[0m"))
    a\nb\x1b[0m
    >>> printable("1.00\u202fPM.png") == "1.00\u202fPM.png", printable("\u202egnp.exe")
    (True, '\\u202egnp.exe')
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
