"""The LightningModules: one training step, and a thin subclass for each model family."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torchmetrics import MeanMetric

from robustvit.data.augment import augmented
from robustvit.models.classifier import Classifier
from robustvit.models.shortcuts import CONVOLUTIONAL, ENCODER, NO_SHORTCUTS, SWIN, VIT, Shortcuts, shortcuts_for
from robustvit.strategies.attacker import Attacker
from robustvit.strategies.objective import hooks
from robustvit.training.config import FitConfig
from robustvit.training.optimizers import build_optimizer
from robustvit.training.validation import ValidationDistances, ValidationScores

log = logging.getLogger(__name__)
Batch = tuple[Tensor, Tensor]


class RobustModule(LightningModule):
    """Trains any classifier with the config's objective."""

    shortcuts: ClassVar[Shortcuts] = NO_SHORTCUTS

    def __init__(self, classifier: Classifier, config: FitConfig) -> None:
        super().__init__()
        self.classifier = classifier
        self.config = config
        self.objective = config.objective
        self.epoch_loss = MeanMetric(nan_strategy="disable")
        self.scores = (
            ValidationScores(config.threat, self.objective.attack_steps == 1, self.objective.validation_noise)
            if self.objective.needs_labels
            else ValidationDistances(config.threat)
        )
        self.attacker: Attacker | None = None
        self._tuned = False

    def trained_parts_to_compile(self) -> list[nn.Module]:
        """Of the network in training, on a CPU. By default none, as that would double a compilation of minutes."""
        return []

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(images)

    def setup(self, stage: str) -> None:
        self.shortcuts.apply(self.classifier.backbone, self.trainer.strategy.root_device, self._is_bf16)

    def on_fit_start(self) -> None:
        self.attacker = Attacker(self.classifier, self.objective, bf16=self._is_bf16)
        for shape_attack in self._hooks("shape_attack"):
            shape_attack(self.attacker.network)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.objective.scale_threat()
        if not self._tuned and self.objective.attack_steps:
            self._choose_fast_paths(*self._prepared(batch))
        self._seed(0, batch_idx)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        assert self.attacker is not None
        images, labels = self._prepared(batch)
        batch_loss = partial(self.objective.loss, self.classifier, images, self.attacker(images, labels), labels)
        with self.attacker.compiler.for_training(self.classifier, images):
            for before_loss in self._hooks("before_loss"):
                before_loss(self.trainer, self.classifier, batch_loss)
            loss = batch_loss()
        self.epoch_loss.update(loss.detach().expand(len(labels)))
        self.log("train/loss", loss)
        # Made on the device: a Python number would be copied there, which waits for the GPU.
        self.log("train/lr", loss.new_full((), self.trainer.optimizers[0].param_groups[0]["lr"]))
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._seed(1, batch_idx)
        assert self.attacker is not None
        with self.attacker.compiler.only_for(None):
            truth = batch[1] if self.objective.needs_labels else self.objective.targets(*batch)
            self.scores.update(self.classifier, batch[0], truth, self._is_bf16)

    def on_validation_epoch_end(self) -> None:
        figures = {f"val/{name}": value for name, value in self.scores.finish().items()}
        if self.epoch_loss.update_called:
            figures["train/epoch_loss"] = self.epoch_loss.compute()
        # The metrics have been summed over the ranks already, so every rank logs the same values.
        self.log_dict(figures, sync_dist=True)

    def on_train_epoch_start(self) -> None:
        self.epoch_loss.reset()

    def configure_optimizers(self) -> Any:
        # A fused optimiser takes fp16's gradients still scaled, which would defeat clipping.
        fused = self.trainer.precision != "16-mixed"
        weights, head = self.classifier.parameters(), self.classifier.head_parameters()
        optimizer = build_optimizer(self.config.optimizer, weights, fused, head)
        steps, schedule = int(self.trainer.estimated_stepping_batches), self.config.schedule
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: schedule.factor(step, steps))
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    @property
    def _is_bf16(self) -> bool:
        return self.trainer.precision == "bf16-mixed"

    def _prepared(self, batch: Batch) -> Batch:
        """Before the attack, so that it and the loss see the same mixed images and labels."""
        images, labels = batch
        if names := self.config.data.augmentations:
            classes = len(self.classifier.spec.class_names) if self.objective.needs_labels else None
            images, labels = augmented(names, images, labels, classes)
        return images, self.objective.targets(images, labels)

    def _hooks(self, name: str) -> list[Callable[..., Any]]:
        return hooks(self.trainer.callbacks, name)  # type: ignore[attr-defined]

    def _choose_fast_paths(self, images: Tensor, labels: Tensor) -> None:
        assert self.attacker is not None
        self._tuned, speed = True, self.config.speed
        batches = self.trainer.estimated_stepping_batches * self.trainer.accumulate_grad_batches
        if speed.compile or (speed.compile is None and self.attacker.repays_compiling(images, batches)):
            log.info("Compiling the attack, which can take a minute or two (--speed.compile=false skips it)")
            # cuDNN's search for its fastest kernels also takes up to a minute.
            if self.config.trainer.benchmark is None and not self.config.trainer.deterministic:
                torch.backends.cudnn.benchmark = True
            network = self.attacker.network
            self.attacker.compile(self.shortcuts.parts_to_compile(network, network.backbone), images, labels)
            if self.attacker.compiler.shape and self.attacker.compiler.cpu_float32:
                self.attacker.compiler.compile(self.trained_parts_to_compile())
        if speed.cuda_graphs and self.attacker.can_record:
            log.info("Recording the attack as a CUDA graph (--speed.cuda_graphs=false skips it)")
            self.attacker.record(images, labels)

    def _seed(self, stage: int, batch_idx: int) -> None:
        """Give each batch on each rank its own randomness, so that a resumed run draws what an unbroken one would."""
        position = [self.config.seed_everything, stage, self.current_epoch, batch_idx, self.global_rank]
        seed = int(np.random.SeedSequence(position).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)


class ViTModule(RobustModule):
    """ViT and DeiT."""

    shortcuts = VIT

    def trained_parts_to_compile(self) -> list[nn.Module]:
        return self.shortcuts.parts_to_compile(self.classifier, self.classifier.backbone)


class SwinModule(RobustModule):
    shortcuts = SWIN


class EncoderModule(RobustModule):
    """An encoder from any library, with a head."""

    shortcuts = ENCODER


class ConvolutionalModule(RobustModule):
    """ResNets, MobileNetV3 and MobileViT, whose attention is timm's, and fused already."""

    shortcuts = CONVOLUTIONAL


def module_class(classifier: Classifier) -> type[RobustModule]:
    if classifier.spec.head and classifier.spec.is_own:
        return RobustModule
    modules = {each.shortcuts: each for each in (ViTModule, SwinModule, EncoderModule, ConvolutionalModule)}
    return modules.get(shortcuts_for(classifier.backbone), RobustModule)
