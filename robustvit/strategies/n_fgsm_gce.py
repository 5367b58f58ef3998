"""N-FGSM with a bounded loss, for models that are too small or too briefly trained to fit every image."""

from dataclasses import dataclass

from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.errors import require_range
from robustvit.strategies.n_fgsm import NFGSM


@dataclass(eq=False, kw_only=True)
class NFGSMGCE(NFGSM):
    """The generalised cross-entropy (1 - p_label^q) / q of Zhang and Sabuncu (2018), on N-FGSM's images.

    It weighs each image's gradient by p_label^q, and so gives up on those that cannot be made robust.

    Args:
        q: Near 0 the loss is cross-entropy, and at 1 it is the chance of a wrong answer.
    """

    q: float = 0.7

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("objective.q", self.q, 0.001, 1)

    def loss(self, model: Model, images: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
        losses = self.cross_entropy(model(attacked).float(), labels, reduction="none")
        return -(-self.q * losses).expm1().mean() / self.q
