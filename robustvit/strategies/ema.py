"""Weight averaging."""

from dataclasses import dataclass, field
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from robustvit.errors import require_range
from robustvit.strategies.modifier import Modifier, has_stepped


@dataclass(eq=False, kw_only=True)
class Ema(Modifier):
    """An exponential moving average of the weights, which validation scores and both checkpoints load as.

    Args:
        decay: After t steps it is capped at (1 + t) / (10 + t), so that the random start soon fades.
    """

    decay: float = 0.995

    # Both by state-dict key. Integer buffers, such as BatchNorm's count, are not averaged.
    _live: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)
    _average: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)
    _restored: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        require_range("ema.decay", self.decay, 0, 1)

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        # It may have served an earlier run.
        self._live, self._average = {}, {}

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        # On a resume the network holds the checkpoint's average, and this callback's state the weights in training.
        self._live = {key: value for key, value in pl_module.state_dict().items() if value.is_floating_point()}
        self._average = {key: value.clone() for key, value in self._live.items()}
        for key, value in self._restored.items():
            self._live[key].copy_(value)
        self._restored = {}

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if has_stepped(trainer, batch_idx):
            decay = min(self.decay, (1 + trainer.global_step) / (10 + trainer.global_step))
            torch._foreach_lerp_(list(self._average.values()), list(self._live.values()), 1 - decay)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        # Contents change places, not tensors: the optimiser and the attack hold on to those.
        for live, average in zip(self._live.values(), self._average.values(), strict=True):
            held = live.clone()
            live.copy_(average)
            average.copy_(held)

    on_validation_end = on_validation_start

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"].update(self._average)

    def state_dict(self) -> dict[str, Any]:
        return {"training_weights": self._live}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict["training_weights"]
