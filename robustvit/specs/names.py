"""File names as text that can be compared, drawn and saved."""

import re
import unicodedata

# How Python holds the bytes of a file name that are not UTF-8.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def as_text(name: str) -> str:
    r"""The name in Unicode's composed form. Bytes that are not UTF-8 are read as Western European.

    >>> as_text("cafe\u0301") == as_text("caf\udce9") == "caf\u00e9"
    True
    """
    valid = _STRAY_BYTE.sub(lambda byte: bytes([ord(byte[0]) & 0xFF]).decode("cp1252", "backslashreplace"), name)
    return unicodedata.normalize("NFC", valid)
