"""Gradient clipping (GC)."""

from dataclasses import dataclass

from lightning import LightningModule, Trainer
from torch.nn.utils import clip_grad_norm_
from torch.optim import Optimizer

from robustvit.errors import require_range
from robustvit.strategies.modifier import Modifier


@dataclass(eq=False, kw_only=True)
class Clip(Modifier):
    """Gradient clipping.

    Args:
        max_norm: The most that the L2 norm of all gradients together may be.
    """

    max_norm: float = 1.0

    def __post_init__(self) -> None:
        require_range("clip.max_norm", self.max_norm, 1e-12)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer) -> None:
        # Lightning has already undone fp16's loss scaling here.
        norm_before = clip_grad_norm_(pl_module.parameters(), self.max_norm)
        pl_module.log("train/grad_norm", norm_before)
