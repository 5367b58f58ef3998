"""The argument parser that every verb uses."""

from collections.abc import Callable
from typing import Any, NoReturn

from jsonargparse import ArgumentParser
from jsonargparse.typing import register_type

from robustvit.specs.errors import InputError
from robustvit.specs.fraction import Fraction

register_type(Fraction, serializer=float, deserializer=Fraction)
Special = dict[str, dict[str, Any]]


class Parser(ArgumentParser):
    """jsonargparse's parser, with one-line errors, 8/255 for a `Fraction`, and None as a spelling of null."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"allow_abbrev": False, **kwargs})

    def parse_args(self, args: Any = None, *more: Any, **kwargs: Any) -> Any:
        return super().parse_args([_python_none_as_null(word) for word in args or []], *more, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(" ".join(message.split())) from ex


def _python_none_as_null(word: str) -> str:
    # A W&B agent writes Python's None.
    if word == "None" or (word.startswith("--") and word.endswith("=None")):
        return word.removesuffix("None") + "null"
    return word


def call_with_flags(function: Callable[..., Any], argv: list[str], verb: str, special: Special | None = None) -> Any:
    """Run a typed function whose arguments are a verb's flags, and whose docstring is its help.

    Args:
        special: For positional arguments and switches, which a type cannot describe, what `add_argument` takes.
    """
    parser = Parser(prog=f"robustvit {verb}", description=(function.__doc__ or "").partition("\n")[0])
    added = {parser.add_argument(name, **settings).dest for name, settings in (special or {}).items()}
    parser.add_function_arguments(function, as_group=False, skip=added)
    return function(**vars(parser.instantiate(parser.parse_args(argv))))
