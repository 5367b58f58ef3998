"""What the user sees during a run."""

import logging
import sys
from typing import Any

from lightning import Callback, Trainer
from tqdm.auto import tqdm

from robustvit.durations import time_left
from robustvit.strategies.modifier import predicts_one_class
from robustvit.text import printable

log = logging.getLogger(__name__)


class Progress(Callback):
    """One bar for the whole run, with the latest validation's accuracies. In a log file, a line each half minute."""

    def __init__(self, label: str) -> None:
        self.label = printable(label)
        self.bar: Any = None
        self._scores = ""

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        # Made only now, so that the time left never multiplies the first step's compiling.
        if self.bar is None:
            interval = 0.2 if sys.stderr.isatty() else 30
            self.bar = tqdm(
                desc=self.label,
                total=trainer.estimated_stepping_batches,
                initial=trainer.global_step,
                mininterval=interval,
                maxinterval=interval,
                dynamic_ncols=True,
                bar_format="{desc} {percentage:3.0f}%|{bar}| step {n}/{total}{postfix}",
            )
        self.bar.set_postfix_str(self._status(trainer.global_step), refresh=False)
        self.bar.update(trainer.global_step - self.bar.n)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.bar is None:
            return
        scores = {name: trainer.callback_metrics.get(f"val/{name}_accuracy") for name in ("clean", "robust", "noisy")}
        words = ", ".join(f"{name} {score:.1%}" for name, score in scores.items() if score is not None)
        if (distance := trainer.callback_metrics.get("val/robust_distance")) is not None:
            words = f"attacked distance {distance:.3g}"
        if predicts_one_class(trainer):
            # No attack moves such a model, so its figures would pass for robustness.
            words = "one class for every image"
        self._scores = f"epoch {trainer.current_epoch + 1}: {words}"
        self.bar.set_postfix_str(self._status(trainer.global_step))

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def _status(self, step: int) -> str:
        """The time left is by the mean over this start of the run, so that it includes validation."""
        bar = self.bar
        left = time_left(step - bar.initial, bar.total - bar.initial, bar.format_dict["elapsed"])
        return ", ".join(filter(None, [self._scores, left]))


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
                f"Single-step training has collapsed: in epoch {trainer.current_epoch + 1}, FGSM leaves "
                f"{one_step:.0%} accuracy but PGD-10 only {ten_steps:.0%}. best.ckpt keeps the best weights so far. "
                "Try a random start, a lower learning rate or --objective=pgd."
            )


class OneClassWarning(Callback):
    """Warns when a model starts to predict one class for every image. No attack moves it, so it looks robust."""

    def __init__(self) -> None:
        self.is_stuck = False

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        scores, was_stuck = trainer.callback_metrics, self.is_stuck
        self.is_stuck = predicts_one_class(trainer)
        if self.is_stuck and not was_stuck:
            log.warning(
                f"After epoch {trainer.current_epoch + 1} the model predicts one class for every validation "
                f"image, so its robust accuracy of {float(scores['val/robust_accuracy']):.0%} means nothing. If that "
                "lasts, try --eps_warmup=true, a smaller eps or a lower learning rate."
            )
