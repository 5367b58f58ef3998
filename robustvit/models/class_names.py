"""Class names in the order of a model's outputs, from the forms in which users and libraries keep them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from robustvit.data.known import imagenet_info
from robustvit.errors import InputError, first_line
from robustvit.text import as_text

Classes = Sequence[str] | Mapping[str, int] | Mapping[int, str] | Path


def in_output_order(classes: Any) -> tuple[str, ...]:
    """From a list, or from a mapping in either direction. Empty if that does not number them from 0 with no gap.

    >>> in_output_order({"dog": 1, "cat": 0}), in_output_order({"1": "dog", "0": "cat"}), in_output_order({1: "dog"})
    (('cat', 'dog'), ('cat', 'dog'), ())
    """
    if isinstance(classes, Mapping):
        is_to_index = all(isinstance(value, Integral) for value in classes.values())
        pairs = zip(classes.values(), classes, strict=True) if is_to_index else classes.items()
        names, indices = {str(index): name for index, name in pairs}, [str(index) for index in range(len(classes))]
        classes = [names[index] for index in indices] if names.keys() == set(indices) else ()
    return tuple(as_text(str(name)) for name in classes)


def users_classes(classes: Classes) -> tuple[str, ...]:
    """A string is the path of a file: JSON, or text with a name on each line."""
    given = _read(Path(classes).expanduser()) if isinstance(classes, str | Path) else classes
    if isinstance(given, set | str) or not hasattr(given, "__len__"):
        raise InputError(f"classes must be a list of names in the order of the outputs, not a {type(given).__name__}")
    names = in_output_order(given)
    if len(names) < len(given):
        raise InputError(f"classes must number the outputs from 0 to {len(given) - 1}")
    if len(names) < 2:
        raise InputError("classes must name two or more: for a single output, the class that it scores comes second")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"classes names {name!r} {count} times: give each output a name of its own")
    return names


def flagged_classes(words: list[str]) -> tuple[str, ...]:
    """From --model.classes. No model has one class, so a single word is a file."""
    return users_classes(Path(words[0]) if len(words) == 1 else words)


def published_classes(labels: Sequence[str]) -> tuple[str, ...]:
    """ImageNet's classes become wnids, by which its images are filed. Some models have a background class first.

    >>> published_classes(["background", "tench, Tinca tinca", "goldfish", *"x" * 998])[:2]
    ('background', 'n01440764')
    """
    names = list(in_output_order(labels))
    # transformers' stand-ins name nothing, and a single output needs the names of two classes.
    if len(names) < 2 or all(name.startswith("LABEL_") for name in names):
        return ()
    if len(names) in (1000, 1001) and names[-1000].startswith("tench") and names[-999].startswith("goldfish"):
        names[-1000:] = imagenet_info("imagenet-1k").label_names()
    return tuple(names)


def _read(path: Path) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".json":
            return json.loads(text)
    except OSError as error:
        raise InputError(
            f"classes is a list of names or a file, and {path} cannot be read: {error.strerror}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} must be UTF-8, with a name on each line or as JSON: {first_line(error)}") from error
    return [line.strip() for line in text.splitlines() if line.strip()]
