"""A model that the attacker can only ask. Every query counts against a cap, so it is examined with very few."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.attacks.rounding import rounded
from robustvit.errors import InputError
from robustvit.evaluation.identity import KEPT_OUTPUTS
from robustvit.evaluation.outputs import OutputReader, find_kind
from robustvit.evaluation.progress import Progress
from robustvit.evaluation.replies import gives_names, read_reply
from robustvit.evaluation.victim import Victim
from robustvit.models.card import ModelCard, card_of
from robustvit.models.state import Snapshot

# The classes that a model may have, if it returns indices and nothing names them.
UNNAMED_CLASSES = 4096
# As a share of the scores: what a server's rounding may change between two calls.
REPEAT_SLACK = 0.02


class Oracle(Victim):
    """It is only ever sent 8-bit images, and `passes` counts them. Its logits have no gradient.

    Args:
        names: The images' classes, which stand for the model's unless it names its own.
        sees_scores: If not, the logits show only the answer, whatever the model returns.

    Attributes:
        varies: Whether it was seen to give one image two answers.
        seconds: What a query took.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        images: Tensor,
        batch_size: int,
        progress: Progress,
        names: Sequence[str],
        sees_scores: bool,
        multi_label: bool,
    ) -> None:
        self.names, self.sees_scores = list(card_of(snapshot.model).classes or names), sees_scores
        self._gives_names, self._width = False, 0
        super().__init__(snapshot, images, batch_size, progress, multi_label=multi_label)

    def __call__(self, images: Tensor) -> Tensor:
        logits = self.kept(self.reader(self._ask(images)))
        if self.sees_scores or self.multi_label:
            return logits
        return F.one_hot(logits.argmax(1), logits.shape[1]).float()

    def card(self, recorded: ModelCard) -> ModelCard:
        if self._gives_names and not recorded.classes:
            return recorded.with_classes(self.names, len(self.names), "user")
        return super().card(recorded)

    def fingerprint(self) -> dict[str, Any]:
        """As `sample_outputs`, from the queries that were made already."""
        are_labels = self.reader.kind == "labels"
        answers = self._examined.argmax(1) if are_labels else self._examined[:, :KEPT_OUTPUTS].clamp_min(-20)
        mean, slack = [0.0] if self.varies else answers.flatten().tolist(), 0.0 if are_labels else REPEAT_SLACK
        return {"mean": mean, "deviation": 0.0, "largest_deviation": slack, "device": None, "repeatable": False}

    def _examine(self, classes: int | None) -> None:
        """Three queries for each of a few images: itself twice, and a blend that tells one model from another."""
        started, images = time.monotonic(), self._images
        blends = (images + 1 - images.roll(1, 0).flip(3)) / 2
        first, again, blended = (self._ask(each) for each in (images, images, blends))
        self.seconds = (time.monotonic() - started) / self.passes

        values = torch.cat([first, blended])
        kind = find_kind(values, values, card_of(self.model).outputs, None)
        if kind == "labels" and self.sees_scores:
            raise InputError("the model returns labels, and no scores: give access labels")
        count = (len(self.names) or UNNAMED_CLASSES) if kind == "labels" else max(2, values.shape[1])
        self.knows_its_classes = kind != "labels" or bool(self.names)
        self._use(OutputReader(kind, count), values)
        self._examined, repeated = self.reader(values), self.reader(again)
        moved = (repeated - self._examined[: len(again)]).abs()
        self.varies = bool((moved > REPEAT_SLACK * (1 + repeated.abs())).any())

    def _ask(self, images: Tensor) -> Tensor:
        def call(model: nn.Module, batch: Tensor) -> Tensor:
            reply = model(batch)
            values = read_reply(reply, len(batch), self.names)
            self._gives_names = gives_names(reply)
            return values

        values = self.batched(call, rounded(images.detach()), self.batch_size)
        self._width = self._width or values.shape[1]
        if values.shape[1] != self._width:
            raise InputError(f"the model gave {self._width} outputs for each image, and now gives {values.shape[1]}")
        return values
