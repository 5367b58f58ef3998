"""A verb is a typed function: its arguments are the flags, and its docstring is the help.

| An argument | On the command line |
|---|---|
| Before `/` | A word with no flag. A list takes all that are left |
| `name: bool = False` | A switch, `--name`. `dry_run` is `--dry-run` |
| A list | `--name [a,b]`, or the flag repeated. In a verb with no arguments before `/`, also `--name a b` |
| A dataclass, or a dict | `--name.key` for each key |
| `overrides: Overrides` | Every other flag, as text |

So that `--help` answers at once, a verb's module and the modules of its dataclasses import nothing slow, such as torch.
The function's body imports what does the work.
"""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass, replace
from typing import Any, get_origin

from robustvit.config.arguments import REQUIRED, Argument, arguments_of, suggestion
from robustvit.config.help import OVERRIDES, is_switch, print_help
from robustvit.config.values import NULLS, alternatives, item_hint, validated
from robustvit.errors import InputError

# Dotted keys with their values, in the order given.
Overrides = Sequence[tuple[str, str]]
HELP_FLAGS = frozenset({"-h", "--help"})


def call_with_flags(function: Callable[..., Any], argv: list[str], verb: str) -> Any:
    """Call the function as the command line asks. With --help, print that and exit."""
    if HELP_FLAGS & set(argv):
        print_help(function, verb)
        raise SystemExit(0)
    arguments = arguments_of(function)
    words, pairs = split_words(argv, arguments)
    positional, words = _positional({name: each for name, each in arguments.items() if each.is_positional}, words)
    if words:
        cure = f", or --config {words[0]} for a file" if "config" in arguments else ""
        raise InputError(f"{words[0]!r} is not a flag: write --key=value{cure}")
    flags = {name: each for name, each in arguments.items() if not each.is_positional and name != OVERRIDES}
    if OVERRIDES not in arguments:
        return function(*positional, **_keywords(flags, pairs, "--"))
    own = [pair for pair in pairs if pair[0].partition(".")[0] in flags]
    return function(*positional, **_keywords(flags, own, "--"), overrides=[pair for pair in pairs if pair not in own])


def split_words(argv: list[str], arguments: dict[str, Argument]) -> tuple[list[str], list[tuple[str, str]]]:
    """The words with no flag, and `--key=value` or `--key value` as pairs."""
    takes_words = any(each.is_positional for each in arguments.values())
    words: list[str] = []
    pairs: list[tuple[str, str]] = []
    remaining = iter(argv)
    for word in remaining:
        key, equals, value = word.removeprefix("--").partition("=")
        if word == "--":
            words += remaining
        elif not word.startswith("--"):
            if not takes_words and pairs and item_hint(arguments.get(pairs[-1][0], Argument()).hint):
                pairs.append((pairs[-1][0], word))
            else:
                words.append(word)
        elif is_switch(arguments.get(name := key.replace("-", "_"), Argument())):
            pairs.append((name, value if equals else "true"))
        elif equals or not (value := next(remaining, "--")).startswith("--"):
            pairs.append((key, value))
        elif key in arguments or "." in key or OVERRIDES in arguments:
            raise InputError(f"--{key} needs a value")
        else:
            raise _unknown(key, arguments, "--")
    return words, pairs


def _positional(arguments: dict[str, Argument], words: list[str]) -> tuple[list[Any], list[str]]:
    """Their values, and the words that are left over."""
    values: list[Any] = []
    for name, argument in arguments.items():
        if not words and argument.default is REQUIRED:
            raise InputError(f"give {name.upper()}, which --help describes")
        if not words:
            values.append(argument.default)
        elif item_hint(argument.hint):
            values.append(validated(name.upper(), words, argument.hint))
            words = []
        else:
            values.append(validated(name.upper(), words[0], argument.hint))
            words = words[1:]
    return values, words


def _keywords(arguments: dict[str, Argument], pairs: Sequence[tuple[str, Any]], prefix: str) -> dict[str, Any]:
    by_name: dict[str, list[tuple[str, Any]]] = {}
    for dotted, value in pairs:
        name, _, key = dotted.partition(".")
        if name not in arguments or (key and not _has_keys(arguments[name].hint)):
            raise _unknown(dotted, arguments, prefix)
        by_name.setdefault(name, []).append((key, None if value in NULLS else value))
    for name, argument in arguments.items():
        if argument.default is REQUIRED and name not in by_name:
            raise InputError(f"give {prefix}{name}, which --help describes")
    return {name: _value(prefix + name, arguments[name], given) for name, given in by_name.items()}


def _unknown(key: str, arguments: dict[str, Argument], prefix: str) -> InputError:
    known = [name for name, each in arguments.items() if not each.is_positional]
    return InputError(f"unknown flag {prefix}{key}: {suggestion(key.partition('.')[0], known, prefix)}")


def _has_keys(hint: Any) -> bool:
    return is_dataclass(hint) or any(dict in (each, get_origin(each)) for each in alternatives(hint))


def _value(flag: str, argument: Argument, given: list[tuple[str, Any]]) -> Any:
    """`given` holds each mention of the flag, with the key after its dot if it has one."""
    hint, last = argument.hint, given[-1][1]
    if is_dataclass(hint):
        keys = _keywords(arguments_of(hint), _entries(flag, given), f"{flag}.")  # type: ignore[arg-type]
        return replace(argument.default, **keys)
    if any(key for key, _ in given) and given[-1] != ("", None):
        return {key: validated(f"{flag}.{key}", value, Any) for key, value in _entries(flag, given)}
    if item_hint(hint) and last is not None and not (len(given) == 1 and _is_a_list(last)):
        return validated(flag, [value for _, value in given], hint)
    return validated(flag, last, hint)


def _is_a_list(value: Any) -> bool:
    return isinstance(value, list) or (str(value).startswith("[") and str(value).endswith("]"))


def _entries(flag: str, given: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """`--name.key=value`, and the keys of `--name='{key: value}'`."""
    mappings = ({key: value} if key else validated(flag, value, dict[str, Any]) for key, value in given)
    return [entry for mapping in mappings for entry in mapping.items()]
