"""A gradient that is built from a model's operators alone, so that the model has no say in it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.fx.node import map_aggregate
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode, enable_reentrant_dispatch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from robustvit.attacks.quantised import float_form
from robustvit.attacks.relaxations import RELAXATIONS, STEP_WIDTH, USUAL_WIDTH, Choice, choice

# A tensor of fewer values that a model makes from a list is a constant, such as its mean or its deviation.
FEWEST_FOREIGN_VALUES = 5
# The operators of the first layer of a network, and which of their arguments is the input.
_LAYERS = {"convolution": 0, "mm": 0, "addmm": 1}


class Trace(TorchDispatchMode):
    """Runs a model without autograd, as when it is judged, and gives each of its tensors a shadow that has a graph.

    A shadow holds the same values. Its graph ignores `detach`, `.data`, `no_grad`, hooks and custom backward passes,
    and goes through smooth stand-ins where an operator has no useful gradient. TorchScript's operators are seen too.

    Args:
        skip_preprocessing: Hand the gradient at each layer that reads an image straight to `images`.

    Attributes:
        scores: The shadows of shape (N, width) that depend on the images, in the order in which they were computed.
        first_gap: The number of `scores` at the time when a part of the computation was first missed, such as a trip
            through NumPy. None if all of it was seen.
    """

    def __init__(self, images: Tensor, skip_preprocessing: bool = False) -> None:
        super().__init__()
        self.images = images if images.requires_grad else images.detach().requires_grad_()
        self.skip_preprocessing = skip_preprocessing
        self.scores: list[Tensor] = []
        self.first_gap: int | None = None
        # By place in memory, which `.data` and `detach` keep. The tensors are held, so that no place is used twice.
        self._shadows: dict[Any, tuple[Tensor, Tensor]] = {}
        self._indices: dict[int, tuple[Tensor, Choice | None]] = {}

    def run(self, model: Callable[[Tensor], Any], width: float = USUAL_WIDTH) -> Any:
        """`width` is that of the stand-ins for steps."""
        with torch.enable_grad():
            images = self._register(self.images.clone()).detach()
        earlier = STEP_WIDTH.set(width)
        # Fused attention keeps nothing for a backward pass when gradients are off. Any function mode turns off torch's.
        try:
            with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), _Unchanged(), self:
                return model(images)
        finally:
            STEP_WIDTH.reset(earlier)

    def shadow(self, tensor: Tensor) -> Tensor:
        """An integer or a boolean tensor has a shadow in floats only if it depends on the images."""
        if tensor.is_floating_point() and _place(tensor) not in self._shadows:
            self._register(tensor.detach())
        return self._shadows.get(_place(tensor), (tensor, tensor))[1]

    def float_shadow(self, tensor: Tensor) -> Tensor:
        return self.shadow(tensor) if tensor.is_floating_point() else tensor

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if any(kind is not Tensor for kind in types):
            # A subclass of Tensor first turns the operator into plain ones.
            return NotImplemented
        if name in ("detach", "detach_", "lift_fresh"):
            if (
                name == "lift_fresh"
                and args[0].numel() >= FEWEST_FOREIGN_VALUES
                and _place(args[0]) not in self._shadows
            ):
                self._note_gap()
            return operator(*args, **kwargs)
        # The model may go on to change in place what a backward pass needs, so that is copied.
        copying = saved_tensors_hooks(lambda tensor: tensor.detach().clone(), lambda tensor: tensor)
        with enable_reentrant_dispatch(), no_dispatch(), torch.inference_mode(False), torch.enable_grad(), copying:
            tensors = _tensors_in((args, kwargs))
            depends = any(self.shadow(each).requires_grad or each.data_ptr() in self._indices for each in tensors)
            result = self._relaxed(operator, args, kwargs, tensors) if depends else None
            if result is None:
                result = self._exact(operator, args, kwargs, tensors if depends else [])
        # The model gets aliases of the shadows, which share their memory and have no graph.
        return args[0] if _is_in_place(name) and result is not None else _map_tensors(Tensor.detach, result)

    def _exact(self, operator: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        """The operator, run on the shadows."""
        name = operator.overloadpacket.__name__
        shadows, options = _map_tensors(self.float_shadow, (args, kwargs))
        if self.skip_preprocessing and name in _LAYERS:
            at = _LAYERS[name]
            shadows = (*shadows[:at], self._from_images(shadows[at]), *shadows[at + 1 :])
        result = operator(*shadows, **options)
        outputs = _tensors_in(result)
        if inputs and not operator.is_view:
            self._follow(name, shadows, inputs, outputs)
        if torch.Tag.inplace_view in operator.tags and shadows[0] is not args[0]:
            operator(*args, **kwargs)
        return _map_tensors(self._register, result)

    def _relaxed(self, operator: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Tensor | None:
        """The operator's result, with the gradient of a stand-in. None if it needs none, or none is known."""
        name = operator.overloadpacket.__name__
        in_place = _is_in_place(name)
        name = name[:-1] if in_place else name
        stand_in = float_form(name) if operator.namespace == "quantized" else RELAXATIONS.get(name)
        try:
            functional = getattr(getattr(torch.ops.aten, name), operator._overloadname) if in_place else operator
            soft = stand_in(*_map_tensors(self._smooth, args), **kwargs) if stand_in else None
            if soft is None and any(self.shadow(each).dtype != each.dtype for each in inputs):
                soft = functional(*_map_tensors(self.shadow, args), **kwargs)
            if not isinstance(soft, Tensor) or not soft.requires_grad:
                return None
            with torch.no_grad():
                exact = functional(*args, **kwargs)
            values = exact.dequantize() if exact.is_quantized else exact if exact.is_floating_point() else exact.float()
            shadow = values + (soft - soft.detach()).nan_to_num(0).reshape(exact.shape).to(values)
        except (RuntimeError, TypeError, IndexError, AttributeError):
            # The stand-ins cover the common forms of their operators. Any other is left to `_exact`.
            return None
        if in_place and args[0].is_floating_point():
            return self._register(self.shadow(args[0]).copy_(shadow))
        if exact.is_floating_point():
            return self._register(shadow)
        exact = args[0].copy_(exact) if in_place else exact
        self._shadows[_place(exact)] = exact, shadow
        return exact

    def _follow(self, name: str, shadows: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """Note the indices that an operator gives, and any use of indices or flags that no gradient follows."""
        if outputs and outputs[0].ndim == 0:
            # One number for a whole batch is taken to be a check of the model's own.
            return
        is_discrete = any(each.data_ptr() in self._indices or self.shadow(each).dtype != each.dtype for each in inputs)
        if is_discrete or name == "_local_scalar_dense":
            self._note_gap()
        for indices in outputs:
            if not indices.is_floating_point() and indices.numel():
                self._indices[indices.data_ptr()] = indices, choice(name, shadows, indices)

    def _register(self, shadow: Tensor) -> Tensor:
        if not shadow.is_floating_point():
            return shadow
        self._shadows[_place(shadow)] = shadow, shadow
        if (
            shadow.requires_grad
            and shadow.ndim > 0
            and len(shadow) == len(self.images)
            and sum(n > 1 for n in shadow.shape[1:]) < 2
        ):
            self.scores.append(shadow.reshape(len(shadow), -1).clone())
        return shadow

    def _smooth(self, tensor: Tensor) -> Tensor | Choice:
        indices, chosen = self._indices.get(tensor.data_ptr(), (tensor, None))
        return chosen._replace(indices=tensor) if chosen and indices.numel() == tensor.numel() else self.shadow(tensor)

    def _from_images(self, seen: Tensor) -> Tensor:
        """`seen`, with the gradient of a resized and rescaled copy of the images, if it has their layout."""
        if seen.ndim == 4 and seen.shape[:2] == self.images.shape[:2]:
            path = F.interpolate(self.images.float(), seen.shape[2:], mode="bilinear", antialias=True)
        elif seen.shape == self.images.flatten(1).shape:
            path = self.images.flatten(1)
        else:
            return seen
        return seen.detach() + (path - path.detach()).to(seen)

    def _note_gap(self) -> None:
        if self.first_gap is None:
            self.first_gap = len(self.scores)


class _Unchanged(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **kwargs or {})


def _map_tensors(function: Callable[[Tensor], Any], nested: Any) -> Any:
    # torch's pytree would take longer than a small model's operators.
    return map_aggregate(nested, lambda each: function(each) if isinstance(each, Tensor) else each)


def _tensors_in(nested: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _map_tensors(found.append, nested)
    return found


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _place(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
