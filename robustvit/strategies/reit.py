"""ReiT's randomisation during a run. The layers themselves are part of the model's spec."""

from typing import Any

from lightning import Trainer

from robustvit.models.reit import set_reit_mode
from robustvit.strategies.modifier import Modifier


class ReitRandomisation(Modifier):
    """Plain random tokens for all of training, whatever mode an objective puts the model in, and II-ReSA outside it."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        set_reit_mode(pl_module.classifier, "plain")

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        set_reit_mode(pl_module.classifier, "auto")

    on_validation_end = on_train_start
    on_train_end = on_validation_start
