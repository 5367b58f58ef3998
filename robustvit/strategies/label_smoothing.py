"""Label smoothing."""

from dataclasses import dataclass

from robustvit.errors import require_range
from robustvit.strategies.modifier import Modifier


@dataclass(eq=False, kw_only=True)
class LabelSmoothing(Modifier):
    """Label smoothing in the loss that is trained on. Attacks and validation keep the true labels.

    Args:
        amount: The share of each label that is spread evenly over all classes.
    """

    amount: float = 0.1

    def __post_init__(self) -> None:
        require_range("label_smoothing.amount", self.amount, 0, 1)

    def label_smoothing_amount(self) -> float:
        return self.amount
