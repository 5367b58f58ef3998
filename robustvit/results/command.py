"""The command line that a report stores."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

_PROGRAM = "robustvit"


def command_line(flags: Mapping[str, Any], verb: str = "evaluate") -> str:
    """
    >>> command_line({"reit": {"pair": False}, "curve": ["2/255", 0.1], "samples": None})
    "robustvit evaluate --reit.pair=false '--curve=[2/255,0.1]' --samples=null"
    """
    return shlex.join([_PROGRAM, verb, *_words(flags)])


def with_flags(command: str, changes: Mapping[str, Any]) -> str:
    """The command with these flags put first, and without those that are None. A Python call stays as it is.

    >>> with_flags("robustvit evaluate --seed=1 --suite=a --data.root=b", {"suite": "my suite", "data.root": None})
    "robustvit evaluate '--suite=my suite' --seed=1"
    """
    if not command.startswith(f"{_PROGRAM} "):
        return command
    _, verb, *words = shlex.split(command)
    kept = [word for word in words if word[2:].partition("=")[0] not in changes]
    return shlex.join(
        [_PROGRAM, verb, *_words({key: each for key, each in changes.items() if each is not None}), *kept]
    )


def spelt(value: Any) -> str:
    """As a flag takes it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelt, value))}]"
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def _words(flags: Mapping[str, Any], prefix: str = "--") -> Iterator[str]:
    for key, value in flags.items():
        yield from _words(value, f"{prefix}{key}.") if isinstance(value, dict) else [f"{prefix}{key}={spelt(value)}"]
