"""A user's own class or function, named in a config or a flag."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from robustvit.errors import InputError, first_line


def import_users(dotted_name: str) -> Any:
    # Unlike `python -m`, a console script does not look in the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return pkgutil.resolve_name(dotted_name)


def require_users(role: str, dotted_name: str) -> Any:
    """As `import_users`, with a failure as one line that says what the name was for."""
    try:
        return import_users(dotted_name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the {role} {dotted_name}: {first_line(error)}") from error
