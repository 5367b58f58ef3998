"""MART (Wang et al. 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robustvit.attacks.divergence import kl_from
from robustvit.attacks.margin import class_margins
from robustvit.attacks.pgd import Model
from robustvit.errors import require_range
from robustvit.strategies.pgd import PGD


@dataclass(eq=False, kw_only=True)
class MART(PGD):
    """On PGD's images: CE - log(1 - the largest wrong probability) + beta (1 - p_label(clean)) KL(clean || attacked).

    Args:
        beta: The weight of the divergence, which counts most on images that are misclassified when clean.
    """

    beta: float = 5.0

    loss_calls = 2
    needs_one_class = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("objective.beta", self.beta, 0)

    def loss(self, model: Model, images: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
        clean, logits = model(images).float(), model(attacked).float()
        runner_up = class_margins(logits, labels).argmax(1, keepdim=True)
        # log(1 - p) as the log of the other classes' share, which stays finite when the runner-up's p rounds to 1.
        log_others = logits.log_softmax(1).scatter(1, runner_up, -torch.inf).logsumexp(1)
        doubt = 1 - clean.softmax(1).gather(1, labels[:, None]).squeeze(1)
        return self.cross_entropy(logits, labels) + (self.beta * doubt * kl_from(logits, clean) - log_others).mean()
