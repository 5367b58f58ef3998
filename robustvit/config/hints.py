"""What a key's type hint accepts."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from robustvit.specs.fraction import Fraction

_NAMES = {NoneType: "null", str: "text", Fraction: "a number such as 0.03 or 8/255"}


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def in_words(hint: Any) -> str:
    """
    >>> in_words(Literal["linf", "l2"] | None), in_words(list[int] | bool)
    ('linf, l2 or null', 'a list of int, true or false')
    """
    *others, last = (word for each in alternatives(hint) for word in _words(each))
    start = ", ".join(others)
    return f"{start}{',' * (' or ' in start)} or {last}" if others else last


def _words(hint: Any) -> list[str]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return list(map(str, arguments))
    if hint is bool:
        return ["true", "false"]
    if dict in (hint, origin):
        return ["keys with values"]
    if arguments:
        return [f"a list of {in_words(arguments[0]).replace('a number', 'numbers')}"]
    return [_NAMES.get(hint) or getattr(hint, "__name__", str(hint))]
