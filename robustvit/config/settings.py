"""Merging config files and flags, and building each section into an object."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from robustvit.config.arguments import REQUIRED, arguments_of, suggestion
from robustvit.config.bundle import find_file
from robustvit.config.files import parse_yaml, read_with_includes
from robustvit.config.scalars import BLANK, VerbatimLoader, is_plain, plain
from robustvit.config.values import NULLS, validated
from robustvit.errors import InputError
from robustvit.threats import named_threat

T = TypeVar("T")
COMMAND_LINE = "the command line"
CLASS_KEY = "class_path"
# Keys of the threat that may also be written under `objective`, as they are in a run's config.yaml.
THREAT_KEYS = ("norm", "eps")
# What a word that stands for a whole section sets.
_MAIN_KEYS = {"objective": CLASS_KEY, "budget": "time"}
# Lengths, which mean nothing under another norm.
_LENGTHS = [("threat", "eps"), ("threat", "members"), ("objective", "step_size")]
# The parts of a dotted key, and its value.
Leaf = tuple[list[str], Any]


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
            leaves = _all_leaves(content.items())
            _require_one_threat(leaves, path)
            self._apply(leaves, str(path))
        self._apply(_all_leaves((key, _flag_value(key, value)) for key, value in flags), origin)

    def section(self, name: str) -> dict[str, Any]:
        """Its keys, of which a section that is off has none."""
        section = self.values.get(name)
        return section if isinstance(section, dict) else {}

    def origin(self, *keys: str) -> str:
        """The files that set these dotted keys."""
        return " and ".join(dict.fromkeys(self._origins[key] for key in keys if key in self._origins)) or "the defaults"

    def require_known(self, keys: Iterable[str], known: Iterable[str], prefix: str = "") -> None:
        known = list(known)
        for key in keys:
            if key not in known:
                hint = suggestion(key, known, prefix)
                raise InputError(f"{self.origin(prefix + key)}: unknown key {prefix}{key}: {hint}")

    def build(self, name: str, kind: type[T], **fixed: Any) -> tuple[T, dict[str, Any]]:
        """The section as an instance of `kind`, and as plain data with every default filled in.

        Args:
            fixed: Arguments that are no keys of the section. `kind` gets those that it takes.
        """
        given = {key: value for key, value in self.section(name).items() if key != CLASS_KEY or name != "objective"}
        self.require_known(given, arguments_of(kind).keys() - fixed.keys(), f"{name}.")
        with self.blaming(name):
            return instance_of(kind, given, name, **fixed)

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """A refusal within starts with the files that set the keys it names, or else all of the section's."""
        try:
            yield
        except InputError as error:
            keys = [f"{name}.{key}" for key in self.section(name)]
            blamed = [key for key in keys if key in str(error)] or keys or [name]
            raise InputError(f"{self.origin(*blamed)}: {error}") from error

    def _apply(self, leaves: list[Leaf], origin: str) -> None:
        norm = next((value for path, value in leaves if path == ["threat", "norm"]), None)
        if norm is not None and norm != self.section("threat").get("norm", named_threat().norm):
            for section, key in _LENGTHS:
                self.section(section).pop(key, None)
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


def instance_of(kind: type[T], given: dict[str, Any], name: str, /, **fixed: Any) -> tuple[T, dict[str, Any]]:
    """As `Settings.build`, from keys that `kind` is known to take. `name` stands before them in messages."""
    known = arguments_of(kind)
    typed = {key: validated(f"{name}.{key}", value, known[key].hint) for key, value in given.items()}
    record = {}
    for key, argument in known.items():
        if key in fixed:
            typed[key] = fixed[key]
        elif key in typed:
            record[key] = plain(typed[key] if is_plain(typed[key]) else given[key])
        elif argument.default is REQUIRED:
            raise InputError(f"{name}.{key} needs a value")
        elif is_plain(argument.default):
            record[key] = plain(argument.default)
    return kind(**typed), record


def _all_leaves(entries: Iterable[tuple[Any, Any]]) -> list[Leaf]:
    return [leaf for key, value in entries for leaf in _leaves(str(key).split("."), value)]


def _leaves(path: list[str], value: Any) -> list[Leaf]:
    # LightningCLI's spelling of a class's arguments.
    if path[1:2] == ["init_args"]:
        path = path[:1] + path[2:]
    if path in (["objective", key] for key in THREAT_KEYS):
        path = ["threat", path[1]]
    if isinstance(value, dict) and value:
        return [leaf for key, inner in value.items() for leaf in _leaves(path + str(key).split("."), inner)]
    if len(path) > 1:
        # A number keeps its spelling for a section's own key, whose type may turn out to be text.
        return [(path, value if len(path) == 2 and isinstance(value, int | float) else plain(value))]
    if path[0] in _MAIN_KEYS and isinstance(value, str):
        return [([path[0], _MAIN_KEYS[path[0]]], value)]
    if value is BLANK:
        return [(path, BLANK)]
    return [(path, {} if plain(value) is True else plain(value))]


def _require_one_threat(leaves: list[Leaf], file: Path) -> None:
    for key in THREAT_KEYS:
        values = {str(value) for path, value in leaves if path == ["threat", key] and value is not None}
        if len(values) > 1:
            raise InputError(f"{file}: threat.{key} and objective.{key} are one key, which appears twice: keep one")


def _flag_value(key: str, value: Any) -> Any:
    """A section's key keeps its text for its type to read, so that a folder named 007 stays one. Others are YAML."""
    if not isinstance(value, str):
        return value
    if value in NULLS:
        return None
    if key.replace(".init_args", "").count(".") == 1 and not key.endswith(".arguments"):
        return value
    return parse_yaml(value, f"--{key}", VerbatimLoader) if value else BLANK
