"""A model that can only be asked: any function, such as one that calls a server."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from robustvit.models.card import HasCard, ModelCard


class Service(nn.Module, HasCard):
    """`predict`, with a card. It returns whatever that does: class indices, class names or scores."""

    def __init__(self, predict: Callable[[Tensor], Any], card: ModelCard | None = None) -> None:
        super().__init__()
        self.predict, self._card = predict, card or ModelCard()

    @property
    def card(self) -> ModelCard:
        return self._card

    @property
    def name(self) -> str:
        return getattr(self.predict, "__name__", type(self.predict).__name__)

    def forward(self, images: Tensor) -> Any:
        if self.card.normalises:
            mean, std = (images.new_tensor(each).view(-1, 1, 1) for each in self.card.normalisation[:2])
            images = (images - mean) / std
        return self.predict(images)
