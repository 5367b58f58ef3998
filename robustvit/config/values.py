"""Reading a value from a flag, a YAML file or Python as the type that its key wants."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter

from robustvit.config.files import parse_yaml
from robustvit.config.scalars import VerbatimLoader, is_plain, plain
from robustvit.errors import InputError
from robustvit.threats.fraction import Fraction

# As a flag's value. A W&B agent writes Python's None.
NULLS = ("null", "None")
_NAMES = {NoneType: "null", str: "text", Path: "text", Any: "anything", Fraction: "a number such as 0.03 or 8/255"}


def validated(name: str, value: Any, hint: Any) -> Any:
    """The value as pydantic accepts it for this type hint, or a refusal that says what `name` takes.

    >>> validated("lr", "1/4", float), validated("root", "007", str | None), validated("sizes", "[8, 16]", list[int])
    (0.25, '007', [8, 16])
    """
    try:
        return _adapter(hint).validate_python(_as_meant(value, hint))
    except ValueError as error:
        found = "null or left empty" if value is None else repr(plain(value))
        raise InputError(f"{name} must be {in_words(hint)}, not {found}") from error


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    # pydantic takes no config for a dataclass.
    return TypeAdapter(hint, config=None if is_dataclass(hint) else ConfigDict(arbitrary_types_allowed=True))


def _as_meant(value: Any, hint: Any) -> Any:
    """What pydantic cannot know: that text is YAML unless the key takes text, and that 8/255 is a number."""
    kinds = {get_origin(each) or each for each in alternatives(hint)}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str):
        value = _parsed(value, kinds)
    if isinstance(value, list | tuple) and (item := item_hint(hint)):
        return [_as_meant(each, item) for each in value]
    if isinstance(value, bool):
        if not kinds & {bool, Any}:
            raise ValueError("pydantic would take it for a number")
        return value
    if isinstance(value, int | float) and str in kinds and not kinds & {int, float, Fraction}:
        return str(value)
    if value is not None and Fraction in kinds:
        return Fraction(plain(value))
    if isinstance(value, str) and float in kinds and str not in kinds and "/" in value:
        return float(Fraction(value))
    if not is_plain(value):
        raise ValueError("a config is stored, so it holds no objects")
    return plain(value)


def _parsed(text: str, kinds: set[Any]) -> Any:
    with suppress(InputError):
        value = parse_yaml(text, "a value", VerbatimLoader)
        if str not in kinds and plain(value) is not None:
            return value
        # Beside text, as in `bool | str`, only the other types that are listed count.
        if type(plain(value)) in kinds - {str, NoneType}:
            return value
    return text


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def item_hint(hint: Any) -> Any:
    """The type of a list's items, or None if the hint takes no list."""
    lists = [each for each in alternatives(hint) if get_origin(each) in (list, tuple, Sequence)]
    return get_args(lists[0])[0] if lists else None


def in_words(hint: Any) -> str:
    """
    >>> in_words(Literal["linf", "l2"] | None), in_words(list[int] | bool)
    ('linf, l2 or null', 'a list of int, true or false')
    """
    *others, last = dict.fromkeys(word for each in alternatives(hint) for word in _words(each))
    start = ", ".join(others)
    if not others:
        return last
    return f"{start}, or {last}" if " or " in start else f"{start} or {last}"


def _words(hint: Any) -> list[str]:
    if get_origin(hint) is Literal:
        return list(map(str, get_args(hint)))
    if hint is bool:
        return ["true", "false"]
    if dict in (hint, get_origin(hint)) or is_dataclass(hint):
        return ["keys with values"]
    if item := item_hint(hint):
        return [f"a list of {in_words(item).replace('a number', 'numbers')}"]
    return [_NAMES.get(hint) or getattr(hint, "__name__", str(hint))]
