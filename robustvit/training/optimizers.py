"""Building the optimiser that a config names."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from robustvit.training.options import OptimizerConfig

MOMENTUM = 0.95
# Five rounds of this quintic take singular values to about 1.
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315
# The root mean square of AdamW's steps, so that one learning rate serves both (Liu et al. 2025).
_ADAMW_STEP = 0.2


def build_optimizer(
    config: OptimizerConfig, parameters: Iterable[nn.Parameter], fused: bool, head: Iterable[nn.Parameter] = ()
) -> torch.optim.Optimizer:
    shared: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay, "fused": fused or None}
    if config.name == "muon":
        return Muon(parameters, head, **shared)
    if config.name != "sgd":
        return (torch.optim.Adam if config.name == "adam" else torch.optim.AdamW)(parameters, **shared)
    optimizer = torch.optim.SGD(parameters, momentum=config.momentum, nesterov=config.nesterov, **shared)
    if config.momentum:
        # Fused SGD makes its buffers only on the first step, and then fails on a layer that thaws later.
        for weight in optimizer.param_groups[0]["params"]:
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular vectors kept and its singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC), matrix, beta=_LINEAR)
    return matrix


class Muon(torch.optim.AdamW):
    """Orthogonalised Nesterov momentum for matrices and kernels, and AdamW for the head and all else.

    From Jordan et al. 2024. torch's own takes matrices alone, and works in bf16, which most CPUs only emulate.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], head: Iterable[nn.Parameter], **settings: Any) -> None:
        weights, exempt = list(parameters), set(head)
        matrices = dict.fromkeys(weight for weight in weights if weight.ndim in (2, 4) and weight not in exempt)
        others = [weight for weight in weights if weight not in matrices]
        super().__init__([{"params": others}, {"params": list(matrices)}], **settings)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        group = self.param_groups[1]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                # AdamW expects a step count in whatever state it loads.
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            size = group["lr"] * _ADAMW_STEP * max(ahead.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(orthogonalised(ahead).reshape(weight.shape), alpha=size)
            # So that AdamW passes it over.
            weight.grad = None
        super().step()
        return loss
