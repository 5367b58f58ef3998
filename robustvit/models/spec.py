"""Plain data that rebuilds a network. Importing this needs no torch."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, get_args

from robustvit.errors import InputError, require_range
from robustvit.models.card import ModelCard

ReitVariant = Literal["paper", "authors"]
# Channels, height and width.
Shape = tuple[int, int, int]
# Stands before the name of a user's own class. That name is only ever shown.
OWN = "own:"


@dataclass(frozen=True)
class ReitSpec:
    """Random entangled attention (ReiT).

    Args:
        intensity: The scale s of the random token. 0 is not the plain model, which is `reit: null`.
        pair: At inference each head takes one of two tokens. Off: the first token alone.
        normalise: Rescale the second token to mean 0 and deviation s after each search step (Eq. 13).
        search_steps: Steps of the search for the second token. 1 is the paper's "no iteration".
        search_step_size: How far each search step moves each element.
        start_from_first: Start the search from the first token, not from a new draw.
        variant: What inference adds to the attention output: R of Eq. 8 (paper), or the token itself (authors).
        scale_query: Divide R by the root of the head width. Default: in Swin alone, as its authors' code does.
    """

    intensity: float = 0.1
    pair: bool = True
    normalise: bool = True
    search_steps: int = 10
    search_step_size: float = 0.01
    start_from_first: bool = False
    variant: ReitVariant = "paper"
    scale_query: bool | None = None

    def __post_init__(self) -> None:
        require_range("reit.intensity", self.intensity, 0)
        require_range("reit.search_steps", self.search_steps, 0, 1000)
        require_range("reit.search_step_size", self.search_step_size, 0)
        if self.variant not in get_args(ReitVariant):
            raise InputError(f"reit.variant must be paper or authors, not {self.variant!r}")


@dataclass(frozen=True)
class HeadSpec:
    """What reads an encoder's embeddings, which are `width` long.

    Attributes:
        gallery, k: For neighbours: the number of images, and how many of them vote.
        prompts: For zero-shot: those behind its texts, which also serve for other classes.
    """

    kind: Literal["none", "zero_shot", "linear", "neighbours"]
    width: int
    gallery: int = 0
    k: int = 1
    prompts: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelSpec:
    """Everything but the weights: the network's architecture, and its card.

    Attributes:
        image_size: The longer side of the network's input. Images are resized to it, except for a user's own class.
        arguments: For the library that `name` points to.
        dropped_strides: MobileViT alone: how many of its first stride-2 convolutions run at stride 1.
        architecture: timm's own name for a model from the hub or a folder.
        shape: Of the network's input, for a user's own class and for a model that does not take RGB squares.
        head: For an encoder. `name` then stands for the encoder alone.
    """

    name: str
    card: ModelCard
    image_size: int = 0
    arguments: dict[str, Any] = field(default_factory=dict)
    dropped_strides: int = 0
    conv_stem: bool = False
    reit: ReitSpec | None = None
    architecture: str | None = None
    shape: Shape | None = None
    head: HeadSpec | None = None

    @property
    def head_kind(self) -> str | None:
        return self.head.kind if self.head else None

    @property
    def class_names(self) -> tuple[str, ...]:
        """Something to show for each logit. To match a model's classes with the data's, use `card.classes`."""
        count = 2 if self.card.output_count == 1 else self.card.output_count
        return self.card.classes + unnamed_classes(count)[len(self.card.classes) :]

    @property
    def output_names(self) -> tuple[str, ...]:
        """One for each of the network's outputs. A single output is named by the class that it scores."""
        return self.class_names[-self.card.output_count :]

    @property
    def is_own(self) -> bool:
        return self.name.startswith(OWN)

    @property
    def takes_raw_images(self) -> bool:
        """Whether images reach the network just as they are."""
        return self.is_own and not self.card.normalises

    @property
    def input_shape(self) -> Shape:
        return self.shape or (3, self.image_size, self.image_size)

    def to_plain(self) -> dict[str, Any]:
        return asdict(replace(self, card=ModelCard())) | {"card": self.card.to_plain()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "ModelSpec":
        reit = ReitSpec(**plain["reit"]) if plain["reit"] else None
        head = HeadSpec(**plain["head"]) if plain.get("head") else None
        return cls(**{**plain, "card": ModelCard.from_plain(plain["card"]), "reit": reit, "head": head})


def unnamed_classes(count: int) -> tuple[str, ...]:
    """Stand-ins for the classes of a head that nothing names."""
    return tuple(f"output {index}" for index in range(count))


def short_name(name: str) -> str:
    """
    >>> short_name("vit_tiny_patch16_224"), short_name("mobilevit_xxs.cvnets_in1k"), short_name("hf:./my/resnet-50/")
    ('vit_tiny', 'mobilevit_xxs', 'resnet-50')
    """
    return name.rpartition(":")[2].rstrip("/").rpartition("/")[2].partition(".")[0].partition("_patch")[0]
