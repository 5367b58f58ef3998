"""The libraries that models come from, by the prefix of a model's name."""

from robustvit.errors import InputError
from robustvit.models.sources.base import Source
from robustvit.models.sources.hf_models import Transformers
from robustvit.models.sources.timm_models import Timm
from robustvit.models.sources.torchvision_models import Torchvision

SOURCES: dict[str, Source] = {
    "hf-hub:": Timm(),
    "local-dir:": Timm(),
    "hf:": Transformers(),
    "torchvision:": Torchvision(),
}


def source_of(name: str) -> Source:
    """A name with no prefix is timm's."""
    prefix, colon, rest = name.partition(":")
    if not colon and "/" not in name:
        return Timm()
    if prefix + colon not in SOURCES or not rest:
        raise InputError(f"a model's name is one of timm's, or follows {' or '.join(SOURCES)}, and {name!r} is neither")
    return SOURCES[prefix + colon]
