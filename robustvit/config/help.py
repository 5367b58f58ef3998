"""A verb's --help, from the types, defaults and docstrings of its arguments."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

from robustvit.config.arguments import REQUIRED, Argument, arguments_of, descriptions
from robustvit.config.values import in_words, item_hint

# The argument that takes all flags but the function's own.
OVERRIDES = "overrides"


@dataclass(frozen=True)
class Section:
    """The flags `--name.key`, and what is said about each key."""

    name: str
    summary: str
    arguments: dict[str, Argument]
    about: dict[str, str]

    @classmethod
    def of(cls, name: str, kind: type, default: Any = None) -> "Section":
        """Of a class, with the defaults of an instance if one is given."""
        arguments = arguments_of(kind)
        if default is not None:
            arguments = {key: replace(each, default=getattr(default, key)) for key, each in arguments.items()}
        return cls.documented(name, arguments, [base.__doc__ for base in reversed(kind.__mro__)])

    @classmethod
    def documented(cls, name: str, arguments: dict[str, Argument], docstrings: list[str | None]) -> "Section":
        """By the docstrings of a class's bases, and last its own."""
        return cls(name, _summary(docstrings[-1]), arguments, descriptions(*docstrings))


def is_switch(argument: Argument) -> bool:
    return argument.hint is bool and argument.default is False


def print_help(function: Callable[..., Any], verb: str, more: Sequence[Section] = ()) -> None:
    """`more` describes the function's overrides."""
    bases = reversed(getattr(function, "__mro__", [function]))
    arguments, about = arguments_of(function), descriptions(*(base.__doc__ for base in bases))
    usage = ["%(prog)s", *(_word(name, each) for name, each in arguments.items() if each.is_positional), "[FLAGS]"]
    parser = argparse.ArgumentParser(f"robustvit {verb}", " ".join(usage), _summary(function.__doc__))
    sections = []
    for name, argument in arguments.items():
        text = about.get(name, "")
        if name == OVERRIDES:
            parser.add_argument("--section.key", metavar="VALUE", help=_escaped(text))
        elif argument.is_positional:
            parser.add_argument(name.upper(), help=_escaped(text))
        elif is_switch(argument):
            flag = "--dry-run" if name == "dry_run" else f"--{name}"
            parser.add_argument(flag, action="store_true", help=_escaped(f"{text} (default: False)"))
        elif is_dataclass(argument.hint):
            sections.append(Section.of(name, argument.hint, argument.default))  # type: ignore[arg-type]
        else:
            _add_flag(parser, name, argument, text)
    for section in (*sections, *more):
        group = parser.add_argument_group(section.name, section.summary)
        group.add_argument(f"--{section.name}", metavar="KEYS", help="Several keys at once, as {key: value}.")
        for key, argument in section.arguments.items():
            _add_flag(group, f"{section.name}.{key}", argument, section.about.get(key, ""))
    parser.print_help()


def _add_flag(group: Any, name: str, argument: Argument, text: str) -> None:
    default = "null" if argument.default is None else argument.default
    need = "required" if default is REQUIRED else f"default: {default}"
    text = f"{text} ({in_words(argument.hint)}; {need})"
    group.add_argument(f"--{name}", metavar=name.rpartition(".")[2].upper(), help=_escaped(text))


def _word(name: str, argument: Argument) -> str:
    word = f"{name.upper()}..." if item_hint(argument.hint) else name.upper()
    return word if argument.default is REQUIRED else f"[{word}]"


def _summary(docstring: str | None) -> str:
    """All before the list of arguments."""
    return inspect.cleandoc(docstring or "").partition("Args:")[0].strip()


def _escaped(text: str) -> str:
    return text.replace("%", "%%")
