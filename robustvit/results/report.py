"""The record of an evaluation. Its parts are typed dicts, and their types say what `store` checks in a file."""

from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt
from statistics import NormalDist
from typing import Annotated, Any, Literal, NotRequired, cast

from pydantic import ConfigDict, Field, InstanceOf, with_config

# Before Python 3.12, pydantic cannot read the standard library's.
from typing_extensions import TypedDict

from robustvit.threats import Threat

Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Count = Annotated[int, Field(ge=1, strict=True)]
Interval = tuple[float, float]
# A class's name, or its index where the classes have no names.
ClassKey = str | int
Sampling = Literal["all", "stratified", "balanced", "first"]
Access = Literal["scores", "labels", "transfer"]
_ACCESS = {"scores": "scores only", "labels": "labels only", "transfer": "transfer only"}


class AttackDetails(TypedDict):
    """`repeats` holds the accuracy of each. Only an unbounded attack has a distance."""

    samples: Count
    interval: list[Share]
    repeats: list[Share]
    median_distance: NotRequired[float | None]


class ClassFigures(TypedDict):
    """`broken_into` counts the answers given to images that were right until attacked, the most frequent first."""

    samples: Count
    clean_accuracy: Share
    clean_interval: Interval
    robust_accuracy: Share | None
    robust_interval: Interval | None
    broken_into: dict[ClassKey, Count]


class MinimumDistances(TypedDict):
    """Of the images that are right when clean: their median, if it is finite, and how many have no example."""

    median: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None
    not_found: Annotated[int, Field(ge=0)]


class SetError(TypedDict):
    samples: Count
    error: Share
    interval: list[Share]


class CorruptionSummary(TypedDict):
    """`corruptions` holds each one's mean error over its severities. The other means cover the standard 15 alone.

    Only `generated` corruptions have the error under each image's worst rotation and shift, and they have no mCE.
    """

    clean_error: Share
    mean_error: Share | None
    difference: float | None
    mce: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None
    corruptions: dict[str, Share]
    generated: NotRequired[bool]
    rotation_and_shift: NotRequired[Share]


class ShiftSummary(TypedDict):
    """`clean_error` is on the test images of the shifted set's classes, if there are any."""

    clean_error: Share | None
    shifted_error: Share
    difference: float | None


class SavedExamples(TypedDict):
    """Of the images that were right until attacked, those with a PNG and those whose example 8 bits undid."""

    folder: str
    saved: int
    lost: int
    from_rounded: int


@with_config(ConfigDict(extra="allow"))
class Source(TypedDict):
    """Where the model and the images came from. docs/results.md says what each hash covers."""

    model: str
    checkpoint: str | None
    checkpoint_sha256: str | None
    weights_sha256: str
    reit: dict[str, Any] | Literal["off"] | None
    data: str
    root: str | None
    crop: NotRequired[dict[str, Any] | None]
    images_sha256: str
    sample_sha256: NotRequired[str]
    resolution: Count | None
    batch_size: Count
    device: str
    # Where the command ran, which its relative paths start from.
    working_directory: NotRequired[str]


@dataclass
class Report:
    """Accuracies are fractions in [0, 1], and intervals are Wilson's at 95%.

    Attributes:
        clean_accuracy: On the images as they are.
        warnings: Sentences for the reader. None of them makes a figure unsound.
        robust_accuracy: On each image's worst example within eps. None for corruptions and shift, and if inconclusive.
        every_draw_accuracy: The share of those examples that a random model gets right on every draw.
        attacks: Accuracy under each attack. For the adaptive suite, after each of its stages.
        curve: Robust accuracy at each eps, on request or from suite distance.
        sets: The error on each corrupted or shifted set, and on the clean sets that go with them.
        summary: What suites corruptions and shift derive from those errors.
        passes: Forward plus backward passes, counting each image once in each.
        source: Empty unless the evaluation was written to a folder.
        class_names: One for each of the model's outputs. Empty if neither it nor the data names them.
        per_class: The figures of each class that has images.
        majority_accuracy: What always predicting the majority class keeps, under any attack.
        least_change: What suite distance found.
        distances: From that suite, each image's minimum distance: 0 if it is wrong when clean, and infinite if no
            example was found. `robustvit.evaluate` gives an (N,) tensor. The folder holds them in its rows.
        command: The command line or the Python call that made it, without its `out`.
        saved_adversarial: What `save_adversarial` left in its folder, which alone stores it.
        inconclusive: Why no sound attack could be made, with what was tried and what the user can do.
        assumptions: What was taken for granted about the model and the images, as neither said it.
        sampling: All the images, a sample with each class's share or with equal shares, or RobustBench's first.
        left_out: Images that were not scored, as the model was trained on them or on their copies.
        upper_bound: For an inconclusive result, what the attacks left standing. The truth may be far lower.
        positions: (N,), where each scored image lies in the data from Python. It is never stored.
        suite_shipped: Whether the suite is robustvit's own of that name, unchanged. None where that was not recorded.
        access, max_queries: What an attacker who can only ask the model sees, and how often they may for each image.
        query_curve: For that attacker, the robust accuracy after so many queries about each image.
        surrogates: The names of the models that examples were made on too.
        target: The class that an attack had to reach. `robust_accuracy` is then the share that was not taken for it.
        multi_label: Whether each image has many labels. `clean_accuracy` then asks for all of them to be right,
            `robust_accuracy` that none which was right can be flipped, and `per_class` holds each label's own figures.
        right_and_standing: With a target or many labels, the share that is both right when clean and unbroken.
        thresholds: The model's, if it was given any.
    """

    suite: str
    suite_version: Count
    threat: InstanceOf[Threat] | None
    seed: int
    samples: Count
    clean_accuracy: Share
    clean_interval: Interval
    passes: int
    warnings: list[str]
    robust_accuracy: Share | None = None
    robust_interval: Interval | None = None
    every_draw_accuracy: Share | None = None
    attacks: dict[str, Share] = field(default_factory=dict)
    attack_details: dict[str, AttackDetails] = field(default_factory=dict)
    curve: dict[str, Share] = field(default_factory=dict)
    sets: dict[str, SetError] = field(default_factory=dict)
    summary: CorruptionSummary | dict[str, ShiftSummary] = field(default_factory=dict)
    source: Source = field(default_factory=lambda: cast(Source, {}))
    versions: dict[str, str] = field(default_factory=dict)
    make_adversarial: Any = field(default=None, repr=False, compare=False)
    class_names: list[str] = field(default_factory=list, repr=False)
    per_class: dict[ClassKey, ClassFigures] = field(default_factory=dict, repr=False)
    majority_accuracy: Share | None = None
    command: str = field(default="", compare=False)
    saved_adversarial: SavedExamples | None = field(default=None, repr=False, compare=False)
    least_change: MinimumDistances | None = None
    distances: Any = field(default=None, repr=False, compare=False)
    inconclusive: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    sampling: Sampling = "all"
    left_out: int = 0
    upper_bound: Share | None = None
    positions: Any = field(default=None, repr=False, compare=False)
    suite_shipped: bool | None = field(default=None, repr=False)
    access: Access | None = None
    max_queries: Count | None = None
    query_curve: dict[int, Share] = field(default_factory=dict)
    surrogates: list[str] = field(default_factory=list)
    target: ClassKey | None = None
    multi_label: bool = False
    right_and_standing: Share | None = None
    thresholds: list[float] = field(default_factory=list)

    @cached_property
    def adversarial(self) -> Any:
        """Each image's example with the highest loss, (N, C, H, W), for tensors and Datasets. It is never stored.

        The evaluation leaves an image once it is broken, so the first use attacks the broken ones further.
        """
        return self.make_adversarial() if self.make_adversarial else None

    def __getstate__(self) -> dict[str, Any]:
        # A pickle or a copy holds the examples, and not the model.
        return {"adversarial": self.adversarial} | vars(self) | {"make_adversarial": None}

    @property
    def conclusive(self) -> bool:
        """False where no sound attack could be made. There is then no robust accuracy, curve or median distance."""
        return not self.inconclusive

    @property
    def repeats(self) -> int:
        return max((len(details["repeats"]) for details in self.attack_details.values()), default=1)

    @property
    def queries(self) -> int | None:
        """The images that were sent to a model which could only be asked, in all."""
        return self.passes if self.access else None

    @property
    def attacker(self) -> str:
        """In words, whatever makes its robust accuracy unlike the usual one under that threat, if anything does."""
        words = []
        if self.access and self.threat:
            words.append(_ACCESS[self.access])
            if self.access != "transfer":
                words.append(f"{self.max_queries:,} queries an image")
            if self.surrogates:
                words.append(f"with the surrogate {' and '.join(self.surrogates)}")
        if self.target is not None:
            words.append(f"towards {self.target}")
        if self.multi_label:
            words.append("on any of many labels")
        return ", ".join(words)

    def has_lost(self, accuracy: float) -> bool:
        """Whether an accuracy on corrupted images is ten points or more below the clean one."""
        return self.clean_accuracy - accuracy >= 0.1 - 1e-9

    @property
    def correct_under_attack(self) -> float | None:
        """What must beat the majority baseline. A model that is always wrong can withstand a target, too."""
        return self.robust_accuracy if self.right_and_standing is None else self.right_and_standing

    @property
    def beats_majority(self) -> bool:
        """Whether the whole interval of `correct_under_attack` lies above `majority_accuracy`."""
        share = self.correct_under_attack
        return share is not None and wilson_interval(share, self.samples)[0] > (self.majority_accuracy or 0)


def wilson_interval(accuracy: float, samples: int) -> Interval:
    """The 95% interval. It errs on the wide side for a random model, whose images score between 0 and 1.

    >>> [round(end, 4) for end in wilson_interval(0.5, 100)]
    [0.4038, 0.5962]
    """
    weight = NormalDist().inv_cdf(0.975) ** 2 / samples
    centre = (accuracy + weight / 2) / (1 + weight)
    half = sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(accuracy, centre - half)), min(1.0, max(accuracy, centre + half))
