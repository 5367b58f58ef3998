"""ReiT, random entangled attention (Gong et al., CVPR 2024), added to timm's models."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from robustvit.errors import InputError
from robustvit.models import attention, resa
from robustvit.models.classifier import Classifier
from robustvit.models.spec import ReitSpec

# auto: plain tokens in training mode and II-ReSA in eval mode. off: no random term at all.
Mode = Literal["auto", "plain", "off"]
# From stacked weights, stacked biases, a row count and the settings to what `resa.choose` returns.
Chooser = Callable[[Tensor, Tensor, int, ReitSpec], Tensor]
AnyModel = TypeVar("AnyModel", bound=nn.Module)


class RandomTerm(nn.Module):
    """R of Eq. 8 for one attention layer: (q . k_r) v_r in each head, with a new token r for each row and call.

    Tokens come from the global generator, which activation checkpointing, compilation and CUDA graphs all handle.
    """

    def __init__(self, spec: ReitSpec, scale_query: bool) -> None:
        super().__init__()
        self.spec = spec
        self.scale_query = scale_query
        self.mode: Mode = "auto"
        self.shared_search: _Search | None = None
        self.chooser: Chooser = _choose_from_new_noise

    def forward(self, layer: nn.Module, query: Tensor) -> Tensor | float:
        """Queries and the result are (rows, tokens, heads, head width)."""
        if self.mode == "off":
            return 0.0
        if self.training or self.mode == "plain":
            weight, bias = attention.projection(layer)
            token = self.spec.intensity * _noise((query.shape[0], 1, weight.shape[-1]), weight)
            key, value = attention.project(token, weight[1:], bias[1:])
        else:
            search = self.shared_search or _Search([layer])
            chosen = search.result(layer, query.shape[0], self.spec, self.chooser).to(query.dtype)
            if self.spec.variant == "authors":
                return chosen
            key, value = chosen.split(1, dim=1)
        if self.scale_query:
            key = key * key.shape[-1] ** -0.5
        return (query * key).sum(-1, keepdim=True, dtype=query.dtype) * value


class _Search:
    """II-ReSA for layers of one shape, run once when the first of them asks: only then is the row count known."""

    def __init__(self, layers: list[nn.Module]) -> None:
        self.layers = layers
        self.chosen: Tensor | None = None

    def result(self, layer: nn.Module, rows: int, spec: ReitSpec, chooser: Chooser) -> Tensor:
        if self.chosen is None:
            weights, biases = zip(*map(attention.projection, self.layers), strict=True)
            # In half precision a search step would be lost in the rounding of a large token.
            dtype = torch.promote_types(weights[0].dtype, torch.float32)
            weight, bias = torch.stack(weights).to(dtype), torch.stack(biases).to(dtype)
            with torch.autocast(weight.device.type, enabled=False):
                self.chosen = chooser(weight, bias, rows, spec)
        return self.chosen[self.layers.index(layer)]


def noise_width(weight: Tensor) -> int:
    """How many normal numbers II-ReSA needs for one row of one layer: two tokens, and a coin for each head."""
    return 2 * weight.shape[-1] + weight.shape[2]


def _choose_from_new_noise(weight: Tensor, bias: Tensor, rows: int, spec: ReitSpec) -> Tensor:
    return resa.choose(_noise((len(weight), rows, noise_width(weight)), weight), weight, bias, spec)


def _noise(shape: tuple[int, ...], like: Tensor) -> Tensor:
    return torch.randn(shape, dtype=like.dtype, device=like.device)


def _begin_shared_search(blocks: Any, _inputs: Any) -> None:
    search = _Search([block.attn for block in blocks])
    for block in blocks:
        block.attn.addend.shared_search = search


def _end_shared_search(blocks: Any, _inputs: Any, _output: Any) -> None:
    for block in blocks:
        block.attn.addend.shared_search = None


def apply_reit(model: nn.Module, spec: ReitSpec) -> None:
    """Add ReiT to every attention layer, or change the settings of a model that has it."""
    layers = attention.attention_layers(model)
    network = getattr(model, "backbone", model)
    name = getattr(network, "pretrained_cfg", {}).get("architecture", type(network).__name__)
    if not layers:
        raise InputError(f"ReiT needs the attention layers of timm's ViT, DeiT, Swin or MobileViT, and {name} has none")
    if extras := sorted({part for layer in layers for part in attention.extra_layers(layer)}):
        raise InputError(f"ReiT is defined for plain attention, and that of {name} has {' and '.join(extras)}")

    for layer in layers:
        attention.replace_forward(layer)
        scale_query = attention.is_windowed(layer) if spec.scale_query is None else spec.scale_query
        layer.addend = RandomTerm(spec, scale_query).train(layer.training)
    for module in model.modules():
        if _is_uniform_stack(module, layers) and _begin_shared_search not in module._forward_pre_hooks.values():
            # Activation checkpointing calls the blocks one by one, so each layer then searches, and replays, alone.
            module.register_forward_pre_hook(_begin_shared_search)
            module.register_forward_hook(_end_shared_search, always_call=True)
        if isinstance(module, Classifier):
            module.spec = replace(module.spec, reit=spec)


def _is_uniform_stack(module: nn.Module, layers: list[nn.Module]) -> bool:
    if not isinstance(module, nn.Sequential):
        return False
    members = [getattr(block, "attn", None) for block in module]
    return all(m in layers for m in members) and len({attention.projection(m)[0].shape for m in members}) == 1


def add_reit(model: AnyModel, intensity: float = 0.1, **settings: Any) -> AnyModel:
    """Add ReiT to a timm ViT, DeiT, Swin or MobileViT in place, and return the model.

    It adds no parameters. In training mode the model uses plain random tokens, and in eval mode II-ReSA.

    Args:
        intensity: The scale s of the random tokens.
        settings: Any other `reit.*` key of a config, such as `pair=False`.
    """
    apply_reit(model, ReitSpec(intensity, **settings))
    return model


def _random_terms(model: nn.Module) -> list[RandomTerm]:
    return [module for module in model.modules() if isinstance(module, RandomTerm)]


def has_reit(model: nn.Module) -> bool:
    return bool(_random_terms(model))


def set_reit_mode(model: nn.Module, mode: Mode) -> None:
    for term in _random_terms(model):
        term.mode = mode


def reit_mode(model: nn.Module, mode: Mode) -> AbstractContextManager[None]:
    """Switch every ReiT layer to `mode` for a while. A model without ReiT is unaffected."""
    return _temporarily_set(model, "mode", mode)


def tokens_chosen_by(model: nn.Module, chooser: Chooser) -> AbstractContextManager[None]:
    """Take II-ReSA's tokens from `chooser` for a while, and none from the global generator."""
    return _temporarily_set(model, "chooser", chooser)


@contextmanager
def _temporarily_set(model: nn.Module, attribute: str, value: Any) -> Iterator[None]:
    before = {term: getattr(term, attribute) for term in _random_terms(model)}
    for term in before:
        setattr(term, attribute, value)
    try:
        yield
    finally:
        for term, previous in before.items():
            setattr(term, attribute, previous)
