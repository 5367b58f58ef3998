"""Compiling parts of a network for one shape of batch."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo import config as dynamo_config
from torch._functorch import config as autograd_config

from robustvit.errors import first_line
from robustvit.models import cpu_kernels

log = logging.getLogger(__name__)
# Of what a block would save for its backward pass. Much less, and matrix products would be computed twice.
KEPT_SHARE = 0.7


class Compiler:
    """Other shapes, such as an epoch's short last batch, run uncompiled, so that nothing is compiled twice."""

    def __init__(self, cpu_float32: bool) -> None:
        self.cpu_float32 = cpu_float32
        self.shape: torch.Size | None = None
        self._used = False

    def compile(self, parts: Iterable[nn.Module]) -> None:
        """The work itself is done at each part's next call."""
        self._used = True
        for part in parts:
            if self.cpu_float32:
                cpu_kernels.use_cpu_kernels(part)
            part.compile(dynamic=False, options=cpu_kernels.OPTIONS if self.cpu_float32 else None)

    def try_out(self, run: Callable[[], object], images: Tensor) -> None:
        """Compile `run`, which calls the parts on these images. If that fails, `shape` stays None."""
        try:
            with _more_recompilations():
                run()
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning("Compiling failed, so the run goes on uncompiled: %s", first_line(error))
        else:
            self.shape = images.shape

    @contextmanager
    def only_for(self, images: Tensor | None) -> Iterator[None]:
        """Use the compiled code within, if it was made for such a batch."""
        if self._used and (images is None or images.shape != self.shape):
            with torch.compiler.set_stance("force_eager"):
                yield
        else:
            yield

    @contextmanager
    def for_training(self, network: nn.Module, images: Tensor) -> Iterator[None]:
        """As `only_for`. The backward pass recomputes norms and activations, to offset the compiler's memory."""
        if not (self._used and self.cpu_float32):
            yield
            return
        # Each stage of unfreezing would be compiled anew.
        thawed = all(weight.requires_grad for weight in network.parameters())
        recomputing = autograd_config.patch(activation_memory_budget=KEPT_SHARE)
        with self.only_for(images if thawed else None), recomputing, _more_recompilations():
            yield


def _more_recompilations() -> Any:
    """Earlier runs in this process count toward torch's limit. Resetting that would drop the caller's compiled code."""
    return dynamo_config.patch(recompile_limit=dynamo_config.accumulated_recompile_limit)
