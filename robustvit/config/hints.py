"""What a key's type hint accepts."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from robustvit.threats.fraction import Fraction

_NAMES = {NoneType: "null", str: "text", Fraction: "a number such as 0.03 or 8/255"}


def argument_hints(source: Callable[..., Any], prefix: str = "") -> dict[str, Any]:
    """The types of a function's or class's arguments, with a dataclass's fields under dotted keys too."""
    # A class may hand its **kwargs on to its bases.
    functions = [vars(base).get("__init__") for base in source.__mro__[::-1]] if isinstance(source, type) else [source]
    hints: dict[str, Any] = {}
    for function in filter(None, functions):
        with suppress(NameError):  # A user's annotation may name what only type checkers import.
            hints |= {prefix + name: hint for name, hint in get_type_hints(function).items()}
    for key, hint in list(hints.items()):
        if isinstance(hint, type) and is_dataclass(hint):
            hints |= argument_hints(hint, f"{key}.")
    return hints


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
    if dict in (hint, origin) or is_dataclass(hint):
        return ["keys with values"]
    if arguments:
        return [f"a list of {in_words(arguments[0]).replace('a number', 'numbers')}"]
    return [_NAMES.get(hint) or getattr(hint, "__name__", str(hint))]
