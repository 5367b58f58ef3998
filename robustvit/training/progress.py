"""What the user sees during a run."""

import logging
from typing import Any

from lightning import Callback, Trainer
from tqdm.auto import tqdm

from robustvit.strategies.modifier import gives_one_answer

log = logging.getLogger(__name__)


class Progress(Callback):
    """One bar for the whole run, with the latest validation's accuracies. In a log file, a line each half minute."""

    def __init__(self, label: str, interactive: bool) -> None:
        self.label = label
        self.interval = 0.2 if interactive else 30
        self.bar: Any = None

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        # Made only now, so that the time left never multiplies the first step's compiling.
        if self.bar is None:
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
        self.bar.update(trainer.global_step - self.bar.n)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.bar is not None:
            scores = {
                name: trainer.callback_metrics.get(f"val/{name}_accuracy") for name in ("clean", "robust", "noisy")
            }
            words = ", ".join(f"{name} {score:.1%}" for name, score in scores.items() if score is not None)
            self.bar.set_postfix_str(f"epoch {trainer.current_epoch + 1}: {words}")

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)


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


class OneAnswerWarning(Callback):
    """Warns when a model starts to give one answer to every image. No attack moves it, so it looks robust."""

    def __init__(self) -> None:
        self.is_stuck = False

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        scores, was_stuck = trainer.callback_metrics, self.is_stuck
        self.is_stuck = gives_one_answer(trainer)
        if self.is_stuck and not was_stuck:
            log.warning(
                f"\nAfter epoch {trainer.current_epoch + 1} the model gives the same answer to every validation "
                f"image, so its robust accuracy of {float(scores['val/robust_accuracy']):.0%} means nothing. If that "
                "lasts, try --eps_warmup=true, a smaller eps or a lower learning rate."
            )
