"""A user's own class or function, named in a config or a flag."""

import pkgutil
import sys
from pathlib import Path
from typing import Any


def import_users(dotted_name: str) -> Any:
    # Unlike `python -m`, a console script does not look in the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return pkgutil.resolve_name(dotted_name)
