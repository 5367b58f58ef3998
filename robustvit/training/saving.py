"""Writing last.ckpt and best.ckpt, stopping cleanly on a signal or a clock, and going on from where a run stopped."""

import copy
import logging
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from robustvit.durations import OutOfTime
from robustvit.errors import InputError
from robustvit.models.checkpoint import Header, write_checkpoint
from robustvit.results.run import BEST, LAST
from robustvit.strategies.modifier import predicts_one_class

log = logging.getLogger(__name__)

# The most work that a kill without warning can cost, within a long epoch.
SECONDS_BETWEEN_SAVES = 600
# As a reason to stop, it stands beside the signals' numbers.
_CLOCK = 1000


class CheckpointWriter(TorchCheckpointIO):
    """Whatever Lightning saves is written atomically, and in our format."""

    def __init__(self, header: Header) -> None:
        self.header = header

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), self.header, checkpoint)


class Saving(Callback):
    """Keeps the folder's two checkpoints. best.ckpt has the best `monitor`, and the later one wins a tie.

    Args:
        command: What resumes the run.
        seconds_left: Once it is not positive, the run saves and raises OutOfTime.
        on_saved: Is told the step of each last.ckpt.
    """

    def __init__(
        self,
        folder: Path,
        monitor: str,
        command: str,
        seconds_left: Callable[[], float],
        on_saved: Callable[[int], None],
    ) -> None:
        self.folder = folder
        self.monitor = monitor
        self.command = command
        self.seconds_left = seconds_left
        self.on_saved = on_saved
        self.best_score = -1.0
        self.next_batch = 0
        self._improved = False
        self._signal = self._stop_reason = 0
        self._mid_epoch: dict[str, Any] | None = None
        self._saved_at = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score, "next_batch": self.next_batch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self.next_batch = state_dict["best_score"], state_dict["next_batch"]

    def listen(self, *_: Any) -> None:
        """Replace Lightning's signal handlers, which save nothing."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._remember_signal)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        # A run that goes on in a new folder has no best.ckpt there to protect.
        if not trainer.strategy.broadcast((self.folder / BEST).exists()):
            self.best_score = -1.0
        # A resume in mid-epoch skips on_train_epoch_start.
        _loader(trainer).set_epoch(trainer.current_epoch, self.next_batch)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        _loader(trainer).set_epoch(trainer.current_epoch)

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        # Not straight after the save, which comes before Lightning logs that step.
        self._stop_on(self._stop_reason)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.next_batch = batch_idx + 1
        if trainer.global_step >= trainer.estimated_stepping_batches:
            # The final weights are always validated, even if max_steps falls in mid-epoch.
            trainer.check_val_every_n_epoch, trainer.should_stop = 1, True
        elif not trainer.is_last_batch and self.next_batch % trainer.accumulate_grad_batches == 0:
            self._stop_reason, is_due = self._agree(trainer)
            if self._stop_reason or is_due:
                self._save_last(trainer, self._stop_reason)
        if trainer.should_stop and not trainer.is_last_batch:
            # Lightning will count this epoch as done, and a longer run would then skip the rest of it.
            self._mid_epoch = copy.deepcopy(trainer.fit_loop.state_dict())

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._mid_epoch:
            checkpoint["loops"]["fit_loop"] = self._mid_epoch

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        # Where one class is most of the images, always giving it would otherwise win.
        score = 0.0 if predicts_one_class(trainer) else float(trainer.callback_metrics[self.monitor])
        if self.monitor.endswith("distance"):
            # Like an accuracy, this lies in [0, 1], and is better the higher it is.
            score = 1 / (1 + score)
        if score >= self.best_score:
            self.best_score, self._improved = score, True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not self._mid_epoch:
            self.next_batch = 0
        # With validation switched off, the latest weights are the best known.
        if self._improved or not trainer.enable_validation:
            self._save(trainer, BEST)
        self._improved = False
        reason = self._agree(trainer)[0]
        if reason == _CLOCK and trainer.global_step >= trainer.estimated_stepping_batches:
            reason = 0
        self._save_last(trainer, reason)
        self._stop_on(reason)

    def _save_last(self, trainer: Trainer, stop_reason: int) -> None:
        # A run that ends on time is a result, and needs a best.ckpt. Its first validation will replace this one.
        if stop_reason == _CLOCK and self.best_score < 0:
            self._save(trainer, BEST)
        self._save(trainer, LAST)
        self.on_saved(trainer.global_step)

    def _save(self, trainer: Trainer, name: str) -> None:
        if not torch.nn.utils.get_total_norm(list(trainer.lightning_module.parameters()), float("inf")).isfinite():
            raise InputError(
                f"training diverged by step {trainer.global_step}, and the weights are no longer finite: "
                "lower --optimizer.lr, or add --clip.max_norm=1"
            )
        trainer.save_checkpoint(self.folder / name, weights_only=False)
        self._saved_at = time.monotonic()

    def _remember_signal(self, number: int, _frame: Any) -> None:
        if self._signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal = number

    def _agree(self, trainer: Trainer) -> tuple[int, bool]:
        """The reason that any rank has to stop, and whether any rank's clock asks for a save."""
        reason = self._signal or (_CLOCK if self.seconds_left() <= 0 else 0)
        state = [reason, int(time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES)]
        if trainer.world_size > 1:
            state = trainer.strategy.reduce(
                torch.tensor(state, device=trainer.strategy.root_device), None, "max"
            ).tolist()
        return state[0], bool(state[1])

    def _stop_on(self, reason: int) -> None:
        if reason == _CLOCK:
            raise OutOfTime
        if reason:
            log.warning("Stopped and saved. Go on with: %s", self.command)
            raise SystemExit(128 + reason)


def _loader(trainer: Trainer) -> Any:
    return trainer.train_dataloader
