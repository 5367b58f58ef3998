"""Reading YAML files and their includes."""

from pathlib import Path
from typing import Any

import yaml

from robustvit.config.bundle import find_file
from robustvit.config.scalars import Loader, plain
from robustvit.errors import InputError, first_line

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_NESTING = 32


def parse_yaml(source: str | bytes, origin: str, loader: type[Loader] = Loader) -> Any:
    """Plain data from YAML text. `origin` names the text in messages."""
    try:
        # Sized before it is built: a few aliases can stand for billions of values.
        _check_size(yaml.compose(source, loader))
        return yaml.load(source, loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        unseen = " (it has no-break spaces, which YAML reads as text)" if mark and "\xa0" in str(mark.buffer) else ""
        raise InputError(f"{origin}{line}: {error.problem}{unseen}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not YAML in UTF-8: {first_line(error)}") from error
    except (ValueError, KeyError, AttributeError) as error:  # What PyYAML raises on `!!int x` and its like.
        raise InputError(f"{origin} holds a value that cannot be read: {first_line(error)}") from error
    except RecursionError:
        raise InputError(f"{origin} is nested more than {MAX_NESTING} deep") from None


def _check_size(root: yaml.Node | None) -> None:
    level, total = [root], 0
    for _ in range(MAX_NESTING):
        collections = [node for node in level if isinstance(node, yaml.CollectionNode)]
        total += sum(len(node.value) for node in collections)
        if total > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it holds more than {MAX_VALUES:,} values")
        level = [item[1] if isinstance(item, tuple) else item for node in collections for item in node.value]
    if level:
        raise RecursionError


def read_yaml(path: Path, loader: type[Loader] = Loader) -> dict[str, Any]:
    """A file's top-level mapping."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for a config file")
    content = parse_yaml(path.read_bytes(), str(path), loader)
    if plain(content) is None:
        raise InputError(f"{path} is empty")
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines, not a {type(plain(content)).__name__}")
    return content


def read_with_includes(paths: list[Path], loader: type[Loader] = Loader) -> list[tuple[Path, dict[str, Any]]]:
    """Each file after the files that it includes, depth first. A file is included once; `paths` are always read."""
    ordered: list[tuple[Path, dict[str, Any]]] = []
    seen: set[Path] = set()

    def visit(path: Path, depth: int) -> None:
        if depth > MAX_NESTING:
            raise InputError(f"{path}: includes are nested more than {MAX_NESTING} deep")
        seen.add(path.resolve())
        content = read_yaml(path, loader)
        includes = plain(content.pop("include", None)) or []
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
