"""How a YAML word is read. PyYAML's own rules make 216000 of 1:00:00:00, 8 of 010, and text of 1e-4."""

import re
from enum import Enum
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
_DIGITS, _EXPONENT = r"[0-9][0-9_]*", r"[eE][-+]?[0-9]+"
_NUMBERS = {
    "int": rf"[-+]?({_DIGITS}|0x[0-9a-fA-F][0-9a-fA-F_]*)",
    "float": rf"[-+]?(({_DIGITS}\.?[0-9_]*|\.{_DIGITS})({_EXPONENT})?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
}


class Loader(yaml.SafeLoader):
    """Reads numbers as people write them, and leaves dates and times as text."""

    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's own attribute)
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_yaml_int(self, node: Any) -> int:
        digits = node.value.replace("_", "")
        return int(digits, 16 if "x" in digits else 10)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuses a key that appears twice, of which YAML would silently keep the last."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


for _kind, _pattern in _NUMBERS.items():
    Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"({_pattern})$"), "-+.0123456789")
Loader.add_constructor(_TAG + "int", Loader.construct_yaml_int)


class _Written:
    """A number that prints as it was written, so that a key which wants text gets 2024_01 or 1.10."""

    text: str

    def __str__(self) -> str:
        return self.text


class _WrittenInt(_Written, int):
    pass


class _WrittenFloat(_Written, float):
    pass


class _Blank(Enum):
    BLANK = ""


# Nothing after the colon. That is as often an oversight as a way to write null.
BLANK = _Blank.BLANK


class VerbatimLoader(Loader):
    """Keeps what is lost before a key's type is known: how a number was written, and whether a null was."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        if type(value) in (int, float):
            value = _WrittenInt(value) if isinstance(value, int) else _WrittenFloat(value)
            value.text = node.value
        return BLANK if value is None and not node.value else value


def plain(value: Any) -> Any:
    """What `Loader` would have made of a value from `VerbatimLoader`. NumPy's numbers become Python's."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value.real
    return None if value is BLANK else value


def is_plain(value: Any) -> bool:
    """Whether YAML and a checkpoint can hold what `plain` makes of it."""
    value = plain(value)
    if isinstance(value, dict):
        return all(map(is_plain, [*value, *value.values()]))
    if isinstance(value, list):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
