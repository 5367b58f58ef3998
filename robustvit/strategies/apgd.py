"""Two-step APGD as the training attack (Singh et al. 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robustvit.attacks.pgd import Model, cross_entropy
from robustvit.strategies.objective import Objective

MOMENTUM = 0.25


@dataclass(eq=False, kw_only=True)
class APGD(Objective):
    """Cross-entropy on the worst point that two steps of 2 eps from the clean image visit.

    APGD's rule for halving the step cannot fire this early, so it is left out.
    """

    @property
    def attack_steps(self) -> int:
        return 2

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        points, losses, eps = [], [], self.threat.eps

        def visit(point: Tensor) -> Tensor:
            logits = model(point)
            points.append(point.detach())
            losses.append(cross_entropy(logits.detach(), labels))
            return logits

        first = self.ascend(visit, images, labels, start=images, steps=1, step_size=2 * eps)
        second = self.ascend(visit, images, labels, start=first, steps=1, step_size=2 * eps)
        with torch.no_grad():
            visit(self.threat.project(first + (1 - MOMENTUM) * (second - first) + MOMENTUM * (first - images), images))
        return torch.stack(points)[torch.stack(losses).argmax(0), torch.arange(len(images), device=images.device)]
