"""Borrowing a model: it runs on copies of its state, in eval mode and at full precision, and goes back untouched."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from robustvit.models.memory import reusing_memory


class Loan:
    """A model's own weights, buffers and optimiser states, set aside while it works on copies."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model, self.device = model, device
        self._slots = [(module, name, tensor) for module in model.modules() for name, tensor in _tensors(module)]
        # A parameter keeps its identity, as the model may hold an optimiser that knows it.
        self._parameters = [
            (each, each.data, each.grad, each.requires_grad) for each in model.parameters() if not each.is_inference()
        ]
        attributes = (value for module in model.modules() for value in vars(module).values())
        self._optimisers = [(each, each.state) for each in attributes if isinstance(each, torch.optim.Optimizer)]

    def renew(self) -> None:
        """Give the model fresh copies, on the device, of all that it came with."""
        copies: dict[int, Tensor] = {}
        for parameter, data, _, requires_grad in self._parameters:
            parameter.grad = None
            parameter.data, parameter.requires_grad = data.clone(), requires_grad
            copies[id(parameter)] = parameter
        for module, name, tensor in self._slots:
            if id(tensor) not in copies:
                copy = tensor.detach().clone()
                copies[id(tensor)] = nn.Parameter(copy, False) if isinstance(tensor, nn.Parameter) else copy
            setattr(module, name, copies[id(tensor)])
        for optimiser, state in self._optimisers:
            optimiser.state = defaultdict(dict, {parameter: deepcopy(kept) for parameter, kept in state.items()})
        self.model.to(self.device)

    def give_back(self) -> None:
        for parameter, data, grad, requires_grad in self._parameters:
            parameter.data = data
            parameter.grad, parameter.requires_grad = grad, requires_grad
        for module, name, tensor in self._slots:
            setattr(module, name, tensor)
        for optimiser, state in self._optimisers:
            optimiser.state = state


def _tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters(recurse=False, remove_duplicate=False)
    yield from module.named_buffers(recurse=False, remove_duplicate=False)
    # Autograd refuses a tensor that was made under inference_mode, but takes a copy of it.
    yield from ((name, each) for name, each in vars(module).items() if isinstance(each, Tensor) and each.is_inference())


@contextmanager
def borrowed(model: nn.Module, device: torch.device) -> Iterator[Loan]:
    """Hold `model` on `device` and in eval mode. Afterwards it is exactly as it was."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        full_precision(device),
        reusing_memory(device),
        _in_eval_mode(model),
        warnings.catch_warnings(),
    ):
        # The report says this of int8 layers in plainer words.
        warnings.filterwarnings("ignore", ".*an autograd kernel was not registered")
        loan = Loan(model, device)
        try:
            loan.renew()
            yield loan
        finally:
            loan.give_back()


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        # A module from torch.export has one mode, and refuses the call.
        with suppress(NotImplementedError):
            model.train(False)
        yield
    finally:
        # Some layers do work in `train()`, such as taking a merged adapter out of their weights.
        with suppress(NotImplementedError):
            model.train(modes[0][1])
        for module, training in modes:
            module.training = training


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Deterministic fp32 kernels on `device`, with no autocast, TF32 or bf16 in their place."""
    backends: Any = torch.backends
    operations = [backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    switches = {"deterministic": True, "benchmark": False} if device.type == "cuda" else {}
    with torch.autocast(device.type, enabled=False), ExitStack() as undo:
        for operation in operations:
            undo.callback(_restore_precision, operation, operation.fp32_precision)
        for operation in (backends.cudnn.conv, backends.cudnn.rnn):
            # cuDNN's default is TF32, which "none" would not bring back.
            if device.type == "cuda" and operation.fp32_precision == "tf32":
                undo.callback(setattr, operation, "fp32_precision", "tf32")
                operations.append(operation)
                switches["allow_tf32"] = False
        # torch refuses to read its older switches once they disagree with `fp32_precision`. So those that can be read
        # are kept in step, for code that reads them, and the others are left alone.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for name, value in switches.items():
            with suppress(RuntimeError):
                undo.callback(setattr, backends.cudnn, name, getattr(backends.cudnn, name))
                setattr(backends.cudnn, name, value)
        for operation in operations:
            operation.fp32_precision = "ieee"
        yield


def _restore_precision(operation: Any, precision: str) -> None:
    """What was inherited from a wider setting is inherited again."""
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision
