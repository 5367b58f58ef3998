"""A user's own class or function, named in a config or a flag."""

import pkgutil
import sys
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from robustvit.errors import InputError, first_line

# Set where the process is robustvit's own, so that the user's code can import more of its files later on.
keeps_working_directory = ContextVar("keeps_working_directory", default=False)


def import_users(dotted_name: str) -> Any:
    """From an installed package or the working directory, where a console script would not look by itself."""
    folder = str(Path.cwd())
    if folder in sys.path:
        return pkgutil.resolve_name(dotted_name)
    sys.path.append(folder)
    try:
        return pkgutil.resolve_name(dotted_name)
    finally:
        if not keeps_working_directory.get():
            sys.path.remove(folder)


def require_users(role: str, dotted_name: str) -> Any:
    """As `import_users`, with a failure as one line that says what the name was for."""
    try:
        return import_users(dotted_name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the {role} {dotted_name}: {first_line(error)}") from error
