"""Other ways to call a model, whose gradients an attack can use where the model's own mislead.

Examples found through them are always judged on the model as it is.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from robustvit.attacks.quantised import float_form

Call = Callable[[nn.Module, Tensor], Any]

_STAIRCASES = {"round", "floor", "ceil", "trunc", "fix", "detach"}
_MEAN_DRAW = {"randn": 0.0, "randn_like": 0.0, "rand": 0.5, "rand_like": 0.5}


def directly(model: nn.Module, images: Tensor) -> Any:
    return model(images)


def passing_through(model: nn.Module, images: Tensor) -> Any:
    """The output with the identity's gradient for rounding and `detach` (BPDA, Athalye et al. 2018).

    Int8 layers run in floating point. A backward pass of the model's own, which would use up the graph, is left out.
    """
    with _PassThrough():
        return model(images)


def without_noise(model: nn.Module, images: Tensor) -> Any:
    """The output with dropout off, and each Gaussian or uniform draw replaced by its mean."""
    with _MeanDraws():
        return model(images)


def inner_network(model: nn.Module, images: Tensor) -> Tensor:
    """The output of the last layer with weights, with the gradient at the first one handed straight to `images`.

    This skips whatever stands round the network, even a trip through numpy or an output of labels alone.
    """
    entered = False
    outputs: list[Tensor] = []

    def enter(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        nonlocal entered
        if entered:
            return None
        entered, (seen, *others) = True, inputs
        # The model may have switched gradients off.
        torch.set_grad_enabled(images.requires_grad or torch.is_grad_enabled())
        path = F.interpolate(images, seen.shape[2:], mode="bilinear") if seen.ndim == 4 else images.reshape(seen.shape)
        return (seen.detach() + (path - path.detach()), *others)

    with ExitStack() as hooks, torch.set_grad_enabled(torch.is_grad_enabled()):
        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_pre_hook(enter))
                hooks.enter_context(layer.register_forward_hook(lambda _, __, output: outputs.insert(0, output)))
        model(images.detach().clone())
    if not outputs:
        raise RuntimeError("the model calls no linear or convolutional layer")
    return outputs[0].flatten(1)


class _PassThrough(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.backward:
            return None
        output = (float_form(func) or func)(*args, **kwargs or {})
        if func.__name__ in _STAIRCASES and args and args[0].requires_grad:
            return output.detach() + (args[0] - args[0].detach())
        return output


class _MeanDraws(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.dropout:
            return args[0]
        output = func(*args, **kwargs or {})
        return output.fill_(_MEAN_DRAW[func.__name__]) if func.__name__ in _MEAN_DRAW else output
