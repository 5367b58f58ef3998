"""Hundreds of planned runs share a few dozen config sections, and parsing one takes longer than a smoke step."""

from copy import deepcopy

from robustvit.config.settings import Settings

_build, _built = Settings.build, {}


def parsed_once(settings, section, kind, **threat):
    """In place of `Settings.build`."""
    if (key := (kind, repr((settings.values.get(section), threat)))) not in _built:
        _built[key] = _build(settings, section, kind, **threat)
    return deepcopy(_built[key])
