"""The arguments of a typed function or class, which become a verb's flags or a section's keys."""

import difflib
import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import Any, get_type_hints

import docstring_parser

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Argument:
    hint: Any = Any
    default: Any = REQUIRED
    is_positional: bool = False


def arguments_of(source: Callable[..., Any]) -> dict[str, Argument]:
    """By name. Those of a class that takes `**kwargs` include its bases'."""
    if not isinstance(source, type):
        return _parameters(source)
    found: dict[str, Argument] = {}
    for constructor in (vars(base)["__init__"] for base in source.__mro__[:-1] if "__init__" in vars(base)):
        found = dict(list(_parameters(constructor).items())[1:]) | found
        if not inspect.getfullargspec(constructor).varkw:
            break
    for field in fields(source) if is_dataclass(source) else ():
        if field.name in found and field.default_factory is not MISSING:
            found[field.name] = Argument(found[field.name].hint, field.default_factory())
    return found


def _parameters(function: Callable[..., Any]) -> dict[str, Argument]:
    hints = {}
    with suppress(NameError):  # A user's annotation may name what only type checkers import.
        hints = get_type_hints(function)
    return {
        name: Argument(hints.get(name, Any), each.default, each.kind is each.POSITIONAL_ONLY)
        for name, each in inspect.signature(function).parameters.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def descriptions(*docstrings: str | None) -> dict[str, str]:
    """What the `Args:` of these docstrings say, by name. Later ones win."""
    parsed = (docstring_parser.parse(text or "", docstring_parser.Style.GOOGLE) for text in docstrings)
    return {each.arg_name: each.description or "" for docstring in parsed for each in docstring.params}


def suggestion(key: str, known: Collection[str], prefix: str = "") -> str:
    """For a key that is not among the known.

    >>> suggestion("momentun", ["lr", "momentum"], "optimizer."), suggestion("x", ["lr", "momentum"])
    ('did you mean optimizer.momentum?', 'the keys are lr, momentum')
    """
    close = difflib.get_close_matches(key.lower(), known, n=1)
    return f"did you mean {prefix}{close[0]}?" if close else f"the keys are {', '.join(sorted(known)) or 'none'}"
