"""What the user sees during a run."""

import logging
from typing import Any

from lightning import Callback, Trainer
from tqdm.auto import tqdm

log = logging.getLogger(__name__)


class Progress(Callback):
    """One bar for the whole run, with the latest validation's accuracies. In a log file, a line each half minute."""

    def __init__(self, label: str, interactive: bool) -> None:
        self.label = label
        self.interval = 0.2 if interactive else 30
        self.bar: Any = None

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar = tqdm(
            desc=self.label,
            total=trainer.estimated_stepping_batches,
            initial=trainer.global_step,
            mininterval=self.interval,
            maxinterval=self.interval,
            # The mean over the run, so that the time left includes validation.
            smoothing=0,
            dynamic_ncols=True,
            bar_format="{desc} {percentage:3.0f}%|{bar}| step {n}/{total}{postfix}, {remaining} left",
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            clean, robust = (trainer.callback_metrics[f"val/{name}_accuracy"] for name in ("clean", "robust"))
            self.bar.set_postfix_str(f"epoch {trainer.current_epoch + 1}: clean {clean:.1%}, robust {robust:.1%}")

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        if self.bar is not None:
            self.bar.close()


class CollapseWarning(Callback):
    """Warns once of catastrophic overfitting: a model that has learnt to defeat one gradient step, and no more."""

    # Healthy single-step training leaves under 10 points between the two attacks.
    GAP = 0.2

    def __init__(self) -> None:
        self.warned = False

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        one_step, ten_steps = (float(trainer.callback_metrics[f"val/{name}_accuracy"]) for name in ("fgsm", "robust"))
        if not self.warned and one_step - ten_steps > self.GAP and ten_steps < one_step / 2:
            self.warned = True
            log.warning(
                f"\nSingle-step training has collapsed: in epoch {trainer.current_epoch + 1}, FGSM leaves "
                f"{one_step:.0%} accuracy but PGD-10 only {ten_steps:.0%}. best.ckpt keeps the best weights so far. "
                "Try a random start, a lower learning rate or --objective=pgd."
            )
