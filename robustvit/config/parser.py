"""The argument parser that every verb uses."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NoReturn

from jsonargparse import ArgumentParser
from jsonargparse.typing import register_type

from robustvit.config.hints import argument_hints, in_words
from robustvit.errors import InputError
from robustvit.threats.fraction import Fraction

register_type(Fraction, serializer=float, deserializer=Fraction)
Special = dict[str, dict[str, Any]]


class Parser(ArgumentParser):
    """jsonargparse's parser, with one-line errors, 8/255 for a `Fraction`, and None as a spelling of null."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"allow_abbrev": False, **kwargs})

    def parse_args(self, args: Any = None, *more: Any, **kwargs: Any) -> Any:
        return super().parse_args([_respelt(word) for word in args or []], *more, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(" ".join(message.split())) from ex


def blamed_key(error: Exception) -> str:
    """The key whose value was of the wrong type, if any. jsonargparse explains that by listing all that it tried."""
    return found[1] if (found := re.search(r'Parser key "([\w.]+)"', str(error))) else ""


def _respelt(word: str) -> str:
    """A W&B agent writes Python's None. To YAML, the home folder is a null."""
    value = word.partition("=")[2] if word.startswith("--") else word
    return word.removesuffix(value) + {"None": "null", "~": "~/"}.get(value, value)


def _values_of(flag: str, words: list[str]) -> list[str]:
    parts = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return [value for name, value in pairwise(parts) if name == flag]


def call_with_flags(function: Callable[..., Any], argv: list[str], verb: str, special: Special | None = None) -> Any:
    """Run a typed function whose arguments are a verb's flags, and whose docstring is its help.

    Args:
        special: For positional arguments and switches, which a type cannot describe, what `add_argument` takes.
    """
    parser = Parser(prog=f"robustvit {verb}", description=(function.__doc__ or "").partition("\n")[0])
    added = {parser.add_argument(name, **settings).dest for name, settings in (special or {}).items()}
    parser.add_function_arguments(function, as_group=False, skip=added)
    try:
        flags = parser.parse_args(argv)
    except InputError as error:
        key, hints = blamed_key(error), argument_hints(function)
        if key not in hints or not (given := _values_of(f"--{key}", list(map(_respelt, argv)))):
            raise
        raise InputError(f"--{key} must be {in_words(hints[key])}, not {' or '.join(map(repr, given))}") from error
    return function(**vars(parser.instantiate(flags)))
