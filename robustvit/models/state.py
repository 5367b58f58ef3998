"""Putting a model back as it was: `eval_mode` for its modes, and `preserved` for its layers and tensors."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from robustvit.models.memory import reusing_memory
from robustvit.models.precision import full_precision


class Snapshot:
    """A model's layers, weights, buffers and optimiser states, as they were when it was taken.

    Attributes:
        device: Where the model works. Unless one is given, each copy lies where its original does.
    """

    def __init__(self, model: nn.Module, device: torch.device | None = None) -> None:
        self.model, self._moves = model, device is not None
        self.device = device or next((each.device for each in model.parameters()), torch.device("cpu"))
        self._layers = [(each, type(each), set(vars(each)), dict(each.named_children())) for each in model.modules()]
        # A lazy layer has no values to put back, and keeps those that its first call gives it.
        self._tensors = [
            (layer, name, tensor)
            for layer in model.modules()
            for name, tensor in _tensors(layer)
            if not is_lazy(tensor)
        ]
        # A parameter keeps its identity, as an optimiser may know it.
        self._parameters = [
            (each, each.data, each.grad, each.requires_grad)
            for each in model.parameters()
            if not (is_lazy(each) or each.is_inference())
        ]
        attributes = (value for layer in model.modules() for value in vars(layer).values())
        self._optimisers = [(each, each.state) for each in attributes if isinstance(each, torch.optim.Optimizer)]

    def reset(self) -> None:
        """Give the model fresh copies of all its tensors to work on."""
        copies: dict[int, Tensor] = {}
        for parameter, data, _, requires_grad in self._parameters:
            parameter.grad = None
            parameter.data, parameter.requires_grad = data.clone(), requires_grad
            copies[id(parameter)] = parameter
        for layer, name, tensor in self._tensors:
            if id(tensor) not in copies:
                copy = tensor.detach().clone()
                copies[id(tensor)] = nn.Parameter(copy, False) if isinstance(tensor, nn.Parameter) else copy
            setattr(layer, name, copies[id(tensor)])
        for optimiser, state in self._optimisers:
            optimiser.state = defaultdict(dict, {parameter: deepcopy(kept) for parameter, kept in state.items()})
        if self._moves:
            self.model.to(self.device)

    def restore_layers(self) -> None:
        """Undo robustvit's faster classes, compilation, and the swapping of one layer for another."""
        for layer, kind, names, children in self._layers:
            # A lazy layer changes its own class, to one of torch's.
            if type(layer) is not kind and type(layer).__module__.startswith("robustvit."):
                layer.__class__ = kind
                for name in vars(layer).keys() - names:
                    delattr(layer, name)
            if "_compiled_call_impl" not in names:
                vars(layer).pop("_compiled_call_impl", None)
            for name, child in children.items():
                if layer._modules[name] is not child:
                    layer.add_module(name, child)

    def restore_tensors(self) -> None:
        for parameter, data, grad, requires_grad in self._parameters:
            parameter.data = data
            parameter.grad, parameter.requires_grad = grad, requires_grad
        for layer, name, tensor in self._tensors:
            setattr(layer, name, tensor)
        for optimiser, state in self._optimisers:
            optimiser.state = state

    def restore_placement(self) -> None:
        """The weights keep their new values, and get back their device, memory layout and `requires_grad`."""
        devices = {data.device for _, data, _, _ in self._parameters}
        if len(devices) == 1:
            self.model.to(devices.pop())
        for parameter, data, _, requires_grad in self._parameters:
            parameter.grad, parameter.requires_grad = None, requires_grad
            if data.is_contiguous():
                parameter.data = parameter.data.contiguous()


def _tensors(layer: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from layer.named_parameters(recurse=False, remove_duplicate=False)
    yield from layer.named_buffers(recurse=False, remove_duplicate=False)
    # Autograd refuses a tensor that was made under inference_mode, but takes a copy of it.
    yield from ((name, each) for name, each in vars(layer).items() if isinstance(each, Tensor) and each.is_inference())


@contextmanager
def preserved(
    model: nn.Module, device: torch.device | None = None, *, keep_weights: bool = False
) -> Iterator[Snapshot]:
    """Within, the model works on copies of its tensors. Afterwards it is as it was, whatever was done to it.

    Args:
        device: For the copies.
        keep_weights: For training. Nothing is copied, and the weights and buffers keep their new values.
    """
    snapshot = Snapshot(model, device)
    try:
        if not keep_weights:
            snapshot.reset()
        yield snapshot
    finally:
        snapshot.restore_layers()
        if keep_weights:
            snapshot.restore_placement()
        else:
            snapshot.restore_tensors()


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Afterwards each layer has its own mode again, so that a frozen BatchNorm stays frozen."""
    modes = {layer: layer.training for layer in model.modules()}
    try:
        # A module from torch.export has one mode, and refuses the call.
        with suppress(NotImplementedError):
            model.train(False)
        yield
    finally:
        # Some layers do work in `train()`, such as taking a merged adapter out of their weights.
        with suppress(NotImplementedError):
            model.train(modes[model])
        for layer, training in modes.items():
            layer.training = training


@contextmanager
def evaluating(model: nn.Module, device: torch.device) -> Iterator[Snapshot]:
    """The model as an evaluation needs it: preserved, on `device`, in eval mode and at full precision."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        full_precision(device),
        reusing_memory(device),
        eval_mode(model),
        preserved(model, device) as snapshot,
        warnings.catch_warnings(),
    ):
        # The report says this of int8 layers in plainer words.
        warnings.filterwarnings("ignore", ".*an autograd kernel was not registered")
        yield snapshot
