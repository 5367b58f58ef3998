"""Faster copies of a model for an attack to search on. Whatever it finds is judged on the model itself, in fp32."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.attacks.margin import margin
from robustvit.attacks.pgd import input_gradient
from robustvit.evaluation.measure import CHUNK_IMAGES
from robustvit.evaluation.protocol import Precision, Protocol
from robustvit.evaluation.victim import Twin, Victim
from robustvit.models.precision import has_fast_bf16
from robustvit.models.shortcuts import NO_SHORTCUTS, backbone_in, shortcuts_for
from robustvit.models.speedups import bf16_weights, frozen_copy
from robustvit.seeding import seeded

# In fp32 and in bf16: the share of the largest logit by which a copy's may differ, and its gradient's least cosine.
SLACK, AGREEMENT = {False: 1e-3, True: 0.1}, {False: 0.999, True: 0.9}
# Of a GPU's free memory, for one batch.
FILLED_SHARE = 0.5


def add_twins(victim: Victim, images: Tensor, precision: Precision) -> None:
    """One in fp32, and one in bf16 if that is asked for, or is `auto` on a GPU. Each must agree with the model."""
    if not victim.differentiable or not victim.batched.is_ordinary:
        return
    device = victim.model_device
    wants_bf16 = precision == "bf16" or (precision == "auto" and device.type == "cuda" and has_fast_bf16(device))
    has_shortcuts = shortcuts_for(backbone_in(victim.model)) is not NO_SHORTCUTS
    for bf16 in (False, True):
        if wants_bf16 if bf16 else has_shortcuts:
            # The user's own class can refuse to be copied, or to run in bf16, in any way.
            with suppress(Exception), seeded(0):
                twin = _twin(victim, bf16)
                if _agrees(victim, victim.on(twin), images.to(victim.device), bf16):
                    victim.twins[bf16] = twin._replace(batch_size=_filling_batch(victim.on(twin), images))


def _twin(victim: Victim, bf16: bool) -> Twin:
    cast = bf16_weights(victim.model) if bf16 else {}
    network: Any = frozen_copy(victim.model, lambda weight: cast.get(weight, weight.detach()), plain_reit=False)
    backbone = backbone_in(network)
    shortcuts_for(backbone).apply(backbone, victim.model_device, bf16)
    return Twin(network, bf16, victim.batch_size)


def _agrees(victim: Victim, twin: Victim, images: Tensor, bf16: bool) -> bool:
    def examined(model: Victim) -> tuple[Tensor, Tensor]:
        with seeded(0):
            logits = model(images)
        with seeded(0):
            return logits, input_gradient(model, images, answers, margin).flatten(1)

    with seeded(0):
        answers = victim(images).argmax(1)
    (own, own_gradient), (copied, gradient) = examined(victim), examined(twin)
    is_close = (copied - own).abs().max() <= SLACK[bf16] * own.abs().max()
    return bool(is_close and F.cosine_similarity(gradient, own_gradient, eps=1e-30).median() >= AGREEMENT[bf16])


def _filling_batch(twin: Victim, images: Tensor) -> int:
    """On a GPU, as many as its memory holds, unless the user lowered it. On a CPU, larger batches are no faster."""
    device = twin.model_device
    if device.type != "cuda" or twin.random or twin.batch_size < Protocol.batch_size:
        return twin.batch_size
    before = torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    input_gradient(
        twin, images.to(twin.device), images.new_zeros(len(images), dtype=torch.long).to(twin.device), margin
    )
    each = (torch.cuda.max_memory_allocated(device) - before) / len(images)
    return max(twin.batch_size, min(CHUNK_IMAGES, int(FILLED_SHARE * torch.cuda.mem_get_info(device)[0] / each)))
