"""Finding the config files that ship with the package."""

from pathlib import Path

from robustvit.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries configs/ and experiments/ inside the package. In a checkout they lie beside it.
BUNDLE = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parent
# The results that ship with the package, and how their rows are marked.
SHIPPED, RECORDED = BUNDLE / "experiments" / "results", "(recorded)"


def find_file(path: Path | str, relative_to: Path = Path()) -> Path:
    """Look in `relative_to`, by default the working directory, and then among the shipped files."""
    for folder in (relative_to, BUNDLE):
        candidate = folder / Path(path).expanduser()
        if candidate.is_file():
            return candidate
    raise InputError(f"there is no config file {path}")
