"""The judge. It trusts no attack: it enforces the budget, keeps each image's worst example, and scores it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from robustvit.attacks.margin import clearly_wrong, margin
from robustvit.evaluation.victim import Victim
from robustvit.seeding import new_seed, seeded
from robustvit.threats import Threat

# A random model's margin is taken to stay within this many standard deviations of its mean.
NOISE_DEVIATIONS = 3


class Judge:
    """Some images, and the worst example found so far for each.

    For a random model, examples are chosen on one set of draws and scored on another that no choice depends on.

    Attributes:
        clean: The share of draws on which each clean image is classified correctly.
        clean_predictions: The class that each clean image is given most often.
        worst: The examples, always inside the ball and [0, 1].
        open: The images that are not yet misclassified for certain.
        margins, spread: Mean and deviation of the worst example's margin, on the draws that chose it.
        signs: What bears on the verdict, as keys of the messages in `verdict.py`.
    """

    def __init__(self, victim: Victim, images: Tensor, labels: Tensor, threat: Threat, draws: int) -> None:
        self.victim, self.images, self.labels, self.threat = victim, images, labels, threat
        self.draws = draws if victim.random else 1
        self.worst = images.clone()
        self.found_by: list[str | None] = [None] * len(images)
        self.signs: set[str] = set()

        logits = victim.draw(images, self.draws)
        self.clean_logits = logits.mean(0)
        self.margins, self.spread, self.open = self._assess(logits, labels)
        self.open &= threat.eps > 0
        self._predictions = (victim.draw(images, self.draws) if victim.random else logits).argmax(2)
        self._unscored = torch.zeros_like(self.open)
        self.clean = self._shares(self._predictions)
        self.clean_predictions = self._predictions.cpu().mode(0).values

    @property
    def standing(self) -> Tensor:
        """The open images that still count for the model, so that a stronger attack could lower the figure."""
        return self.open & (self.margins < NOISE_DEVIATIONS * self.spread)

    def for_surrogate(self, surrogate: Victim) -> "Judge":
        """A judge of the open images by the surrogate's scores. Its examples count only once they are offered here."""
        judge = Judge(surrogate, self.images, self.labels, self.threat, self.draws)
        judge.open &= self.open
        return judge

    def admit(self, candidates: Tensor, index: Tensor) -> Tensor:
        """Candidates for the images at `index`, forced into the budget."""
        images = self.images[index]
        return self.threat.of(index).project(torch.where(candidates.isnan(), images, candidates), images)

    def worst_within(self, index: Tensor) -> Tensor:
        """The worst examples at `index`, or the images where those were made within another part of a union."""
        worst = self.worst[index]
        is_inside = torch.isclose(self.admit(worst, index), worst, atol=1e-5).flatten(1).all(1)
        return worst.where(is_inside.view(-1, 1, 1, 1), self.images[index])

    @contextmanager
    def within(self, part: Threat) -> Iterator[None]:
        whole, self.threat = self.threat, part
        try:
            yield
        finally:
            self.threat = whole

    def offer(self, attack: str, candidates: Tensor, index: Tensor) -> None:
        """Keep those of the candidates, for the images at `index`, that are worse for the model than what is held."""
        if not len(index):
            return
        candidates, labels = self.admit(candidates, index), self.labels[index]
        seed = new_seed()
        with seeded(seed):
            logits = self.victim.draw(candidates, self.draws)
        margins, spread, still_open = self._assess(logits, labels)
        if self.victim.random:
            # Both meet the same noise, so that luck cancels. The error rate is smoothed to tell near ties apart.
            with seeded(seed):
                held = margin(self.victim.draw(self.worst[index], self.draws), labels)
            offered = margin(logits, labels)
            width = torch.cat([held, offered]).std(0).clamp_min(1e-12).double() / 2
            wins = (offered / width).sigmoid().mean(0) > (held / width).sigmoid().mean(0)
        else:
            wins = margins > self.margins[index]

        won = index[wins]
        self.worst[won], self._unscored[won] = candidates[wins], True
        self.margins[won], self.spread[won], self.open[won] = margins[wins], spread[wins], still_open[wins]
        for position in won.tolist():
            self.found_by[position] = attack

    def predictions(self) -> Tensor:
        """The classes given to the worst examples on fresh draws, shaped (draws, N)."""
        if self._unscored.any():
            # Where the batch matters, the examples are scored in the batches that the clean images were in.
            self._unscored |= self.victim.batch_dependent
            self._predictions[:, self._unscored] = self.victim.draw(self.worst[self._unscored], self.draws).argmax(2)
            self._unscored.fill_(False)
        return self._predictions

    def robust(self) -> Tensor:
        """The share of fresh draws on which each worst example is classified correctly."""
        shares = self._shares(self.predictions())
        # An image that is wrong when clean must earn nothing from the attacks on its neighbours.
        return shares.minimum(self.clean) if self.victim.batch_dependent else shares

    def _shares(self, predictions: Tensor) -> Tensor:
        return (predictions == self.labels).double().mean(0)

    @staticmethod
    def _assess(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        spread, mean = torch.std_mean(margin(logits, labels), 0, correction=0)
        settled = clearly_wrong(logits, labels).all(0) & (mean > NOISE_DEVIATIONS * spread)
        return mean, spread, ~settled
