"""Attention random dropping and perturbation random masking (Mo et al. 2022): a warm-up for the training attack."""

from dataclasses import dataclass, field
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.errors import InputError, require_range
from robustvit.models.attention import attention_layers
from robustvit.models.classifier import Classifier
from robustvit.strategies.modifier import Modifier, require_attack, run_fraction
from robustvit.strategies.objective import Objective

# For a model with no patch embedding. MobileViT's first attention block sees its input as 16 x 16 patches.
DEFAULT_GRID = (16, 16)


@dataclass(eq=False, kw_only=True)
class ArdPrm(Modifier):
    """ARD and PRM weaken the training attack with a probability p that falls from 1 to 0.

    Args:
        warmup: The fraction of the run over which p falls. 0.25 is 10 of CIFAR's 40 epochs.
        ard: In each backward pass, each block drops the gradient through its attention with probability p.
        prm: Before each step, the perturbation on a share p of the patches is reset.
    """

    warmup: float = 0.25
    ard: bool = True
    prm: bool = True

    # A tensor that changes in place, so that compiled code and CUDA graphs follow it.
    probability: Tensor = field(init=False, repr=False)
    _grid: tuple[int, int] = field(default=DEFAULT_GRID, init=False, repr=False)

    def __post_init__(self) -> None:
        require_range("ard_prm.warmup", self.warmup, 0.001, 1)

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        require_attack("ard_prm", objective)
        if self.ard and not attention_layers(classifier):
            raise InputError(
                f"ARD needs the attention layers of timm's ViT, DeiT, Swin or MobileViT, and {classifier.spec.name} "
                "has none: set ard_prm.ard=false"
            )

    def shape_attack(self, attacked_network: Classifier) -> None:
        self.probability = torch.ones((), device=next(attacked_network.parameters()).device)
        if self.ard:
            for layer in attention_layers(attacked_network):
                layer.register_forward_hook(self._drop_gradient)
        patches = getattr(attacked_network.backbone, "patch_embed", None)
        self._grid = getattr(patches, "grid_size", None) or DEFAULT_GRID

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self.probability.fill_(1 - min(run_fraction(trainer) / self.warmup, 1))

    def _drop_gradient(self, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        return torch.where(torch.rand_like(self.probability) < self.probability, output.detach(), output)

    def before_attack_step(self, attacked: Tensor, images: Tensor) -> Tensor:
        if not self.prm:
            return attacked
        patches = self._grid[0] * self._grid[1]
        ranks = torch.rand(len(images), patches, device=images.device).argsort(1)
        reset = (ranks < (self.probability * patches).floor()).view(-1, 1, *self._grid)
        return torch.where(F.interpolate(reset.float(), images.shape[-2:]).bool(), images, attacked)
