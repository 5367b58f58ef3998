"""The configs that earlier releases stored beside a run, and in its checkpoints."""

from typing import Any

# 0.1.0 lacks these keys, and ran as with these values.
_MISSING = {("data", "whole"): False, ("data", "balance"): 0.0}
# It stored a key that was left empty as null, and ran with these values.
_EMPTY = {("data", "augment"): False, ("trainer", "max_epochs"): 1000}


def unstated_settings(config: dict[str, Any]) -> dict[tuple[str, str], Any]:
    """By section and key: the values that a run had, and that its stored config does not give.

    >>> unstated_settings({"data": {"augment": None, "whole": True}})
    {('data', 'balance'): 0.0, ('data', 'augment'): False}
    """
    sections = {name: section for name, section in config.items() if isinstance(section, dict)}
    missing = {(name, key): value for (name, key), value in _MISSING.items() if key not in sections.get(name, [key])}
    empty = {(name, key): value for (name, key), value in _EMPTY.items() if sections.get(name, {}).get(key, 0) is None}
    return missing | empty
