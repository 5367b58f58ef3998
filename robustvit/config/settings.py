"""Merging config files and flags, and turning each section into a typed object."""

import difflib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar

from jsonargparse import Namespace

from robustvit.config.bundle import find_file
from robustvit.config.files import parse_yaml, read_with_includes
from robustvit.config.hints import alternatives, argument_hints, in_words
from robustvit.config.parser import Parser, blamed_key
from robustvit.config.scalars import BLANK, VerbatimLoader, plain
from robustvit.errors import InputError
from robustvit.threats import named_threat
from robustvit.threats.fraction import Fraction

T = TypeVar("T")
COMMAND_LINE = "the command line"
CLASS_KEY = "class_path"
# Keys of the threat that may also be written under `objective`, where a run's config.yaml keeps them.
THREAT_KEYS = ("norm", "eps")
# What a word that stands for a whole section sets.
_MAIN_KEYS = {"objective": CLASS_KEY, "budget": "time"}
# Lengths, which mean nothing under another norm.
_LENGTHS = [("threat", "eps"), ("threat", "members"), ("objective", "step_size")]
_RATIO = re.compile(r"\s*[\d.]+\s*/\s*[\d.]+\s*")


class Settings:
    """Values by section and key, and the file that each came from.

    Later values win key by key. null drops a section. Naming a section's class drops its earlier arguments, which
    belonged to another class. `blank` holds the top-level keys that were left with nothing after their colon, which
    changes nothing.
    """

    def __init__(
        self, files: Iterable[Path | str] = (), flags: Iterable[tuple[str, Any]] = (), origin: str = COMMAND_LINE
    ) -> None:
        self.values: dict[str, Any] = {}
        self.blank: set[str] = set()
        self._origins: dict[str, str] = {}
        for path, content in read_with_includes([find_file(file) for file in files], VerbatimLoader):
            self._apply(content.items(), str(path))
        self._apply([(key, _flag_value(key, value)) for key, value in flags], origin)

    def origin(self, *keys: str) -> str:
        """The files that set these dotted keys."""
        return " and ".join(dict.fromkeys(self._origins[key] for key in keys if key in self._origins)) or "the defaults"

    def require_known(self, keys: Iterable[str], known: Iterable[str], section: str = "") -> None:
        prefix, known = section and f"{section}.", sorted(known)
        for key in keys:
            if key not in known:
                close = difflib.get_close_matches(key.lower(), known, n=1)
                hint = f"did you mean {prefix}{close[0]}?" if close else f"the keys are {', '.join(known)}"
                raise InputError(f"{self.origin(prefix + key)}: unknown key {prefix}{key}: {hint}")

    def build(self, section: str, kind: type[T], **threat: Any) -> tuple[T, dict[str, Any]]:
        """The section as an instance of `kind`, and as plain data with every default filled in.

        Args:
            threat: Values of that section, for a class that takes them too.
        """
        given = dict(self._section(section))
        if section == "objective":
            given.pop(CLASS_KEY, None)
        parser, hints = Parser(), argument_hints(kind)
        self.require_known(given, known := parser.add_class_arguments(kind, fail_untyped=False), section)
        given |= {key: value for key, value in threat.items() if key in known}
        try:
            typed = _typed(parser, given, hints)
            resolved = json.loads(parser.dump(typed, format="json", skip_unset=False))
            arguments = parser.instantiate(typed)
            return kind(**{key: arguments[key] for key in vars(arguments)}), resolved
        except (InputError, TypeError) as error:
            if (key := blamed_key(error)) in given:
                name, found = f"{section}.{key}", "left empty" if given[key] is None else repr(plain(given[key]))
                wanted = in_words(hints.get(key, Any))
                raise InputError(f"{self.origin(name)}: {name} must be {wanted}, not {found}") from error
            blamed = [key for key in given if re.search(rf"\b{re.escape(key)}\b", str(error))] or given
            names = (f"{'threat' if key in threat else section}.{key}" for key in blamed)
            raise InputError(f"{self.origin(*names)}: {error}") from error

    def _apply(self, entries: Iterable[tuple[Any, Any]], origin: str) -> None:
        leaves = [leaf for key, value in entries for leaf in _leaves(str(key).split("."), value)]
        norm = next((value for path, value in leaves if path == ["threat", "norm"]), None)
        if norm is not None and norm != self._section("threat").get("norm", named_threat().norm):
            for section, key in _LENGTHS:
                self._section(section).pop(key, None)
        # Within one file or command line the class comes first, wherever it was written.
        for path, value in sorted(leaves, key=lambda leaf: leaf[0][1:] != [CLASS_KEY]):
            self._origins[path[0]] = self._origins[".".join(path[:2])] = origin
            if value is BLANK:
                self.blank.add(path[0])
                continue
            self.blank.discard(path[0])
            if path[1:] == [CLASS_KEY]:
                self.values[path[0]] = {}
            branch = self.values
            for name in path[:-1]:
                if not isinstance(branch.get(name), dict):
                    branch[name] = {}
                branch = branch[name]
            switches_on_again = value == {} and len(path) == 1 and isinstance(branch.get(path[0]), dict)
            if not switches_on_again:
                branch[path[-1]] = value

    def _section(self, name: str) -> dict[str, Any]:
        section = self.values.get(name)
        return section if isinstance(section, dict) else {}


def _leaves(path: list[str], value: Any) -> list[tuple[list[str], Any]]:
    # jsonargparse's and LightningCLI's spelling of a class's arguments.
    if path[1:2] == ["init_args"]:
        path = path[:1] + path[2:]
    if path in (["objective", key] for key in THREAT_KEYS):
        path = ["threat", path[1]]
    if isinstance(value, dict) and value:
        return [leaf for key, inner in value.items() for leaf in _leaves(path + str(key).split("."), inner)]
    if len(path) == 1 and path[0] in _MAIN_KEYS and isinstance(value, str):
        return [([path[0], _MAIN_KEYS[path[0]]], value)]
    if len(path) == 1:
        return [(path, {} if value is True else value if value is BLANK else plain(value))]
    # Only a section's own keys have a type that can want a number's text.
    return [(path, value if len(path) == 2 and isinstance(value, int | float) else plain(value))]


def _flag_value(key: str, value: Any) -> Any:
    """A typed key keeps its text for its type to read, so that a folder named 007 stays one. Others are YAML."""
    if not isinstance(value, str):
        return value
    if value in ("None", "null"):
        return None
    is_typed = key.replace(".init_args", "").count(".") == 1 and not key.endswith(".arguments")
    return value if is_typed else parse_yaml(value, f"--{key}", VerbatimLoader) if value else BLANK


def _typed(parser: Parser, given: dict[str, Any], hints: dict[str, Any]) -> Any:
    texts = {}
    for key, value in given.items():
        kinds = set(alternatives(hints.get(key, Any)))
        if value is None and not kinds & {NoneType, Any}:
            raise InputError(f'Parser key "{key}": the parser would let null pass for any type')
        if kinds <= {str, NoneType} and isinstance(value, str | int | float | Path) and not isinstance(value, bool):
            texts[key] = str(value)
    # Text goes round the parser, which would read it as YAML.
    spelt = {key: "text" if key in texts else _spelled_out(value, hints.get(key)) for key, value in given.items()}
    return parser.parse_object(spelt).update(Namespace(texts))


def _spelled_out(value: Any, hint: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_spelled_out(item, hint) for item in value]
    if isinstance(value, str) and "float" in str(hint) and _RATIO.fullmatch(value):
        return float(Fraction(value))
    return value if isinstance(value, bool | dict | None) else str(value)


def split_flags(words: list[str]) -> list[tuple[str, str]]:
    """`--key=value` and `--key value` as pairs."""
    pairs, remaining = [], iter(words)
    for word in remaining:
        if not word.startswith("--"):
            raise InputError(f"{word!r} is not a flag: write --key=value, or --config {word} for a file")
        key, equals, value = word.removeprefix("--").partition("=")
        if not equals:
            value = next(remaining, "--")
            if value.startswith("--"):
                raise InputError(f"--{key} needs a value")
        pairs.append((key, value))
    return pairs
