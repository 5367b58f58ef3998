"""Running the training attack fast. It takes about nine tenths of a PGD-10 step."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from robustvit.errors import first_line
from robustvit.models.classifier import Classifier
from robustvit.models.shortcuts import backbone_in, shortcuts_for
from robustvit.models.speedups import bf16_weights, frozen_copy
from robustvit.models.timing import pass_operations
from robustvit.strategies.compiling import Compiler

if TYPE_CHECKING:
    from robustvit.strategies.objective import Objective

log = logging.getLogger(__name__)
# The attack work, in operations, past which compiling repays itself: some five minutes on 2 cores or on one GPU.
WORTH_COMPILING = {"cpu": 2e13, "cuda": 5e15}
_RECORDABLE = ("robustvit.", "torch.", "timm.", "torchvision.", "transformers.")


def worth_compiling(attack_operations: float, device_type: str) -> bool:
    return attack_operations > WORTH_COMPILING.get(device_type, float("inf"))


def _kind_of(images: Tensor, labels: Tensor | None) -> tuple[object, ...]:
    """A user's loop may mix the labels of some batches alone, or give none."""
    return (images.shape,) if labels is None else (images.shape, labels.shape, labels.dtype)


class Attacker:
    """Runs an objective's `perturb` on a frozen copy of the network in training.

    Compilation and the CUDA graph are made for one batch shape. Other shapes, such as an epoch's short last batch,
    take the plain path. So nothing is compiled twice, and only a change of the objective's settings is recorded anew.

    Args:
        shortcuts: Whether to apply them to the copy. In `fit`, the network in training has them already.
    """

    def __init__(
        self, classifier: Classifier, objective: "Objective", bf16: bool = False, shortcuts: bool = False
    ) -> None:
        self.original, self.objective = classifier, objective
        self.bf16 = bf16
        self.device = next(classifier.parameters()).device
        cast = bf16_weights(classifier) if bf16 else {}
        self.network = frozen_copy(classifier, lambda weight: cast.get(weight, weight.detach()))
        if shortcuts:
            backbone = backbone_in(self.network)
            shortcuts_for(backbone).apply(backbone, self.device, bf16)
        # What that does not share: the casts, and all of a module that copies itself in its own way.
        pairs = zip(*([*each.parameters(), *each.buffers()] for each in (self.network, classifier)), strict=True)
        self._copies = {copy: original for copy, original in pairs if copy.data_ptr() != original.data_ptr()}

        self.compiler = Compiler(cpu_float32=self.device.type == "cpu" and not bf16)
        self._recorded_batch: tuple[object, ...] = ()
        self._replay: Callable[[Tensor, Tensor], Tensor] | None = None
        self._recorded_settings = self._settings

    def __call__(self, images: Tensor, labels: Tensor) -> Tensor:
        if self._replay and _kind_of(images, labels) == self._recorded_batch:
            if self._settings == self._recorded_settings:
                return self._replay(images, labels)
            self.record(images, labels)
            return self(images, labels)
        with self.compiler.only_for(images):
            return self._attack(images, labels)

    def logits(self, images: Tensor) -> Tensor:
        """The copy's, uncompiled."""
        self._catch_up()
        with self.compiler.only_for(None), self._precision():
            return self.network(images)

    def repays_compiling(self, images: Tensor, batches: float) -> bool:
        """Decided from the run's size, not from a clock, so that a resumed run decides the same."""
        with self._own_randomness(), self._precision():
            operations = pass_operations(self.network, images)
        return worth_compiling(2 * operations * len(images) * self.objective.attack_steps * batches, self.device.type)

    def compile(self, parts: Iterable[nn.Module], images: Tensor, labels: Tensor) -> None:
        """Compile these parts of `network` for this batch's shape. If that fails, the run goes on uncompiled."""
        self.compiler.compile(parts)
        with self._own_randomness():
            self.compiler.try_out(lambda: self._attack(images, labels), images)

    def record(self, images: Tensor, labels: Tensor) -> None:
        """Record the whole attack as a CUDA graph. Launching its thousands of kernels takes longer than they run."""
        self._replay, self._recorded_settings = None, self._settings
        try:
            self._recorded_batch, self._replay = _kind_of(images, labels), self._captured(images, labels)
        except RuntimeError as error:
            log.warning("Recording the attack failed, so the run goes on without a graph: %s", first_line(error))

    def _captured(self, images: Tensor, labels: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        images, labels, graph = images.clone(), labels.clone(), torch.cuda.CUDAGraph()
        side_stream = torch.cuda.Stream(self.device)
        side_stream.wait_stream(torch.cuda.current_stream(self.device))
        with self._own_randomness():
            # Libraries pick their kernels and allocate their workspaces on a first pass, which cannot be recorded.
            with torch.cuda.stream(side_stream):
                self(images, labels)
            # The loader's and NCCL's threads may go on using the device.
            with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
                attacked = self(images, labels)

        def replay(new_images: Tensor, new_labels: Tensor) -> Tensor:
            images.copy_(new_images)
            labels.copy_(new_labels)
            graph.replay()
            return attacked.clone()

        return replay

    @property
    def can_record(self) -> bool:
        """A graph replays kernels and no Python, which only these libraries' code is known not to mind."""
        parts = (self.objective, *self.objective.step_edits, *self.network.modules())
        return self.device.type == "cuda" and all(part.__module__.startswith(_RECORDABLE) for part in parts)

    @property
    def _settings(self) -> tuple[object, ...]:
        """What a graph has baked in."""
        return self.objective.threat, repr(self.objective)

    @torch.no_grad()
    def _catch_up(self) -> None:
        if self._copies:
            torch._foreach_copy_(list(self._copies), list(self._copies.values()))

    def _attack(self, images: Tensor, labels: Tensor) -> Tensor:
        self._catch_up()
        with self._precision(), self.objective.attacking():
            return self.objective.perturb(self.network, images, labels).detach()

    def _precision(self) -> torch.autocast:
        # Never fp16: with no loss scaling, small input gradients would round to zero and stop the attack.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def _own_randomness(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])
