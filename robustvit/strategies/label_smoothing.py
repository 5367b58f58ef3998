"""Label smoothing."""

from dataclasses import dataclass

from robustvit.errors import require_range
from robustvit.models.classifier import Classifier
from robustvit.strategies.modifier import Modifier, require_labels
from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class LabelSmoothing(Modifier):
    """Label smoothing in the loss that is trained on. Attacks and validation keep the true labels.

    Args:
        amount: The share of each label that is spread evenly over all classes.
    """

    amount: float = 0.1

    def __post_init__(self) -> None:
        require_range("label_smoothing.amount", self.amount, 0, 1)

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        require_labels("label_smoothing", objective)

    def label_smoothing_amount(self) -> float:
        return self.amount
