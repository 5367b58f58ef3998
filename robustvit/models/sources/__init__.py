"""The libraries that models come from. Each module here that holds a `SOURCE` is one."""

from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from robustvit.errors import InputError
from robustvit.models.sources.base import FolderSource, Source, folder_in


@cache
def sources() -> tuple[Source, ...]:
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return tuple(module.SOURCE for module in modules if hasattr(module, "SOURCE"))


def source_of(name: str) -> Source:
    """A plain name that no library has goes to timm, which suggests the nearest."""
    for source in sources():
        if source.accepts(name):
            return source
    if ":" not in name and "/" not in name:
        return next(source for source in sources() if source.library == "timm")
    prefixes = " or ".join(sorted(prefix for source in sources() for prefix in source.prefixes))
    raise InputError(f"a model's name is one of timm's, or follows {prefixes}, and {name!r} is neither")


def local_folder(name: str) -> Path | None:
    """The folder on this machine that `name` points to, if it does."""
    source = source_of(name)
    return folder_in(name) if ":" in name and isinstance(source, FolderSource) and not source.repository(name) else None


def absolute_name(name: str) -> str:
    source, folder = source_of(name), local_folder(name)
    return f"{source.folder_prefix}{folder.resolve()}" if folder and isinstance(source, FolderSource) else name
