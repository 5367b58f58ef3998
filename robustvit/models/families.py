"""Which of the papers' model families a network belongs to."""

from typing import Literal

from timm.models import SwinTransformer, VisionTransformer
from timm.models.mobilevit import MobileVitBlock
from torch import nn

Family = Literal["vit", "swin", "mobilevit", "other"]
_MARKERS: dict[Family, type] = {"vit": VisionTransformer, "swin": SwinTransformer, "mobilevit": MobileVitBlock}


def family(model: nn.Module) -> Family:
    """DeiT counts as ViT."""
    for name, marker in _MARKERS.items():
        if any(isinstance(module, marker) for module in model.modules()):
            return name
    return "other"
