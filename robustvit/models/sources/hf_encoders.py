"""The two towers of a model of transformers that has no classifier."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from robustvit.models.sources.base import Texts, embed_texts

_TEXT_PARTS = ("text_model", "text_projection", "logit_scale", "logit_bias")


class ImageTower(nn.Module):
    """From normalised images to embeddings. It takes from `model` all that these do not need."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        for name in _TEXT_PARTS:
            if hasattr(model, name):
                delattr(model, name)
        # ViT's pooler is a layer that its checkpoints leave untrained, so the class token itself is read.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        self.model, self.training = model, model.training

    def forward(self, images: Tensor) -> Tensor:
        output = getattr(self.model, "get_image_features", self.model)(pixel_values=images)
        return output.last_hidden_state[:, 0] if output.pooler_output is None else output.pooler_output


def embed_with(model: Any, tokenizer: Any, texts: Sequence[str]) -> Texts:
    length = model.config.text_config.max_position_embeddings

    def encode(batch: list[str]) -> Tensor:
        # SigLIP reads the last position, so its texts must be padded as they were in training.
        tokens = tokenizer(batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        return model.get_text_features(**tokens).pooler_output

    return embed_texts(encode, texts, model.logit_scale, getattr(model, "logit_bias", None))
