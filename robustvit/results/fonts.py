"""Fonts that can draw users' names, whatever letters they hold."""

import re
import unicodedata
from functools import cache

from robustvit.text import as_text, valid_text

_USUAL_FONT = "sans-serif"


def drawable(text: str) -> str:
    """With an escape for each character that no installed font has. As empty boxes, all such names would look alike."""
    return "".join(each if _font_with(each) else ascii(each)[1:-1] for each in _composed(text))


def fonts_for(text: str) -> list[str]:
    """The families that matplotlib needs to draw `drawable(text)`."""
    return list(dict.fromkeys([_USUAL_FONT, *filter(None, map(_font_with, _composed(text)))]))


def _composed(text: str) -> str:
    return re.sub(r"\s", " ", valid_text(as_text(text)))


@cache
def _font_with(character: str) -> str | None:
    from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font  # Slow to import.

    if unicodedata.category(character) == "Cc":
        return None
    regular = {font.name for font in fontManager.ttflist if (font.style, font.weight) == ("normal", 400)}
    # Matplotlib's last resort claims every character, and draws a box for each.
    for family in (_USUAL_FONT, *sorted(name for name in regular if not name.startswith("Last Resort"))):
        if get_font(findfont(FontProperties(family=[family]))).get_char_index(ord(character)):
            return family
    return None
