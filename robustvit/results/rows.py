"""What is recorded of each image."""

from dataclasses import dataclass, field
from typing import NamedTuple


class LabelRow(NamedTuple):
    """One of an image's many labels: whether it is present, and the accuracy on it."""

    present: int
    clean: float
    robust: float | None = None


@dataclass
class Row:
    """One image. Accuracies are shares of draws, so 0 or 1 unless the model is random.

    Attributes:
        clean, robust: Accuracy on the image, and on its worst example within eps.
        prediction, distance, found_by: Of that example. `found_by` is None if it is the image itself.
        attacks: Accuracy under each attack, once for each repeat. None where the attack left the image out.
        distances: How far each unbounded attack went, in the threat's norm. None unless it broke the image.
        curve: `robust` at each eps.
        set: The corruption and severity, such as fog/3, or the shifted set that the image is from.
        clean_prediction: The class given to the image itself. Rows that robustvit 0.1.0 stored have none.
        queries: Those that it took to break the image, for an attacker who can only ask the model.
        labels: For an image with many, whose `label` and `prediction` are -1. `clean` then asks for all to be right.
    """

    id: str
    label: int
    clean: float
    robust: float | None
    prediction: int
    distance: float
    found_by: str | None
    attacks: dict[str, list[float] | None] = field(default_factory=dict)
    distances: dict[str, float | None] = field(default_factory=dict)
    curve: dict[str, float] = field(default_factory=dict)
    set: str = "clean"
    clean_prediction: int | None = None
    queries: int | None = None
    labels: list[LabelRow] = field(default_factory=list)

    @property
    def right_and_standing(self) -> float:
        """With a target or many labels, an image can be wrong when clean and still withstand the attack."""
        return min(self.clean, self.robust or 0.0)


@dataclass
class Part:
    """One chunk of an evaluation: the unit that is saved, and that a resumed run does not repeat.

    Attributes:
        inconclusive: Why no sound attack could be made, with what was tried and what the user can do.
    """

    rows: list[Row]
    passes: int
    warnings: list[str]
    inconclusive: list[str] = field(default_factory=list)
