"""The configs that earlier releases stored beside a run, and in its checkpoints."""

from typing import Any

# 0.1.0 stored a key that was left empty as null, and ran with these values.
_EMPTY = {("data", "augment"): False, ("trainer", "max_epochs"): 1000}


def empty_settings(config: dict[str, Any]) -> dict[tuple[str, str], Any]:
    """By section and key: the values that a run had, where its stored config says null.

    >>> empty_settings({"data": {"augment": None, "whole": True}})
    {('data', 'augment'): False}
    """
    sections = {name: section for name, section in config.items() if isinstance(section, dict)}
    return {(name, key): value for (name, key), value in _EMPTY.items() if sections.get(name, {}).get(key, 0) is None}
