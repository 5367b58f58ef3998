"""Reading YAML files and their includes."""

import re
from pathlib import Path
from typing import Any

import yaml

from robustvit.config.bundle import find_file
from robustvit.specs.errors import InputError, first_line

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_NESTING = 32


class _Loader(yaml.SafeLoader):
    """Refuses a key that appears twice, of which YAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


# YAML 1.1 reads 1e-4 as text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def parse_yaml(source: str | bytes, origin: str) -> Any:
    """Plain data from YAML text. `origin` names the text in messages."""
    try:
        # Sized before it is built: a few aliases can stand for billions of values.
        _check_size(yaml.compose(source, _Loader), origin)
        return yaml.load(source, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        unseen = " (it has no-break spaces, which YAML reads as text)" if mark and "\xa0" in str(mark.buffer) else ""
        raise InputError(f"{origin}{line}: {error.problem}{unseen}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not YAML in UTF-8: {first_line(error)}") from error
    except RecursionError:
        raise InputError(f"{origin} is nested more than {MAX_NESTING} deep") from None


def _check_size(root: yaml.Node | None, origin: str) -> None:
    level, total = [root], 0
    for _ in range(MAX_NESTING):
        collections = [node for node in level if isinstance(node, yaml.CollectionNode)]
        total += sum(len(node.value) for node in collections)
        if total > MAX_VALUES:
            raise InputError(f"{origin} holds more than {MAX_VALUES:,} values")
        level = [item[1] if isinstance(item, tuple) else item for node in collections for item in node.value]
    if level:
        raise RecursionError


def read_yaml(path: Path) -> dict[str, Any]:
    """A file's top-level mapping."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for a config file")
    content = parse_yaml(path.read_bytes(), str(path))
    if content is None:
        raise InputError(f"{path} is empty")
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines, not a {type(content).__name__}")
    return content


def read_with_includes(paths: list[Path]) -> list[tuple[Path, dict[str, Any]]]:
    """Each file after the files that it includes, depth first. A file is included once; `paths` are always read."""
    ordered: list[tuple[Path, dict[str, Any]]] = []
    seen: set[Path] = set()

    def visit(path: Path, depth: int) -> None:
        if depth > MAX_NESTING:
            raise InputError(f"{path}: includes are nested more than {MAX_NESTING} deep")
        seen.add(path.resolve())
        content = read_yaml(path)
        includes = content.pop("include", None) or []
        for name in includes if isinstance(includes, list) else [includes]:
            try:
                included = find_file(str(name), path.parent)
            except InputError:
                raise InputError(f"{path} includes {name}, which does not exist") from None
            if included.resolve() not in seen:
                visit(included, depth + 1)
        ordered.append((path, content))

    for path in paths:
        visit(path, 0)
    return ordered
