"""From class names to the texts that a zero-shot model reads, and from their embeddings to one for each class."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from torch import Tensor
from torch.nn import functional as F

from robustvit.data.known import imagenet_info
from robustvit.errors import InputError

PROMPTS = ("a photo of a {}",)
# Embeddings of one text differ by less than this from batch to batch.
SAME_TEXT = 1e-4
_WNID = re.compile(r"n\d{8}")


@cache
def _wordnet() -> dict[str, str]:
    """For each wnid of ImageNet, its synonyms and its definition, as in "tench, Tinca tinca: freshwater fish"."""
    info = imagenet_info("imagenet-22k-ms")
    return {wnid: info.label_name_to_description(wnid, detailed=True) for wnid in info.label_names()}


def words_for(name: str) -> str | None:
    """
    >>> words_for("tabby_cat"), words_for("n01440764"), words_for("n00000000"), words_for("07")
    ('tabby cat', 'tench', None, None)
    """
    if _WNID.fullmatch(name):
        return re.split("[,:]", _wordnet().get(name, ""))[0] or None
    return name.replace("_", " ") if any(map(str.isalpha, name)) else None


def class_texts(names: Sequence[str], prompts: Sequence[str]) -> list[str]:
    """Each prompt for the first class, then each for the second, and so on.

    >>> class_texts(["hat", "{x}"], ["a {}", "no {}"])
    ['a hat', 'no hat', 'a {x}', 'no {x}']
    """
    if not prompts:
        raise InputError("prompts is empty: give one or more, such as 'a photo of a {}'")
    if blank := [prompt for prompt in prompts if "{}" not in prompt]:
        raise InputError(f"the prompt {blank[0]!r} has no {{}} for the class's name, as in 'a photo of a {{}}'")
    words = {name: words_for(name) or "" for name in names}
    if wordless := [name for name, text in words.items() if not text]:
        raise InputError(
            f"zero-shot needs words, and the class {wordless[0]!r} has none: "
            "rename it, or name the classes in order with --model.classes"
        )
    # ImageNet has two cranes and two maillots, which their definitions tell apart.
    counts = Counter(words.values())
    words |= {name: _wordnet()[name] for name in names if _WNID.fullmatch(name) and counts[words[name]] > 1}
    return [prompt.replace("{}", words[name]) for name in names for prompt in prompts]


def class_embeddings(names: Sequence[str], embeddings: Tensor) -> Tensor:
    """From those of `class_texts`, to the mean direction of each class's (Radford et al. 2021)."""
    from sklearn.neighbors import NearestNeighbors  # Slow to import.

    means = F.normalize(F.normalize(embeddings, dim=1).unflatten(0, (len(names), -1)).mean(1), dim=1)
    distances, others = NearestNeighbors(n_neighbors=1).fit(means.double()).kneighbors()
    if distances.min() < SAME_TEXT:
        first = int(distances.argmin())
        raise InputError(
            f"the model reads the classes {names[first]!r} and {names[others[first, 0]]!r} as one text: rename one"
        )
    return means
