"""A callback for runs in other processes."""

import os
import signal
from pathlib import Path

import torch
from lightning import Callback


class Witness(Callback):
    """Saves each rank's final weights. It can also signal one rank at a step, or kill it in the middle of a save."""

    def __init__(self, folder: str, sigterm_at: int = -1, sigkill_in_save_at: int = -1):
        self.folder, self.sigterm_at, self.sigkill_in_save_at = Path(folder), sigterm_at, sigkill_in_save_at

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.sigterm_at and trainer.global_rank == trainer.world_size - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    def on_save_checkpoint(self, trainer, module, checkpoint):
        if trainer.global_step == self.sigkill_in_save_at:
            checkpoint["last entry"] = DiesWhenWritten()

    def on_train_end(self, trainer, module):
        teacher = getattr(module.objective, "teacher", module.classifier)
        weights = [dict(network.named_parameters()) for network in (module.classifier, teacher)]
        torch.save(weights, self.folder / f"rank{trainer.global_rank}.pt")


class DiesWhenWritten:
    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGKILL)
