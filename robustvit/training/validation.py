"""Clean and robust accuracy on the held-out images or, with no labels, the distance of their embeddings."""

import torch
from torch import Tensor, nn
from torchmetrics import CatMetric, MeanMetric

from robustvit.attacks.divergence import squared_distance
from robustvit.attacks.margin import margin
from robustvit.attacks.pgd import ascend, cross_entropy, pgd
from robustvit.models.classifier import Classifier
from robustvit.models.reit import has_reit
from robustvit.threats import Threat

# For a random model: draws behind each gradient, and fresh draws behind each score. With one, luck picks best.ckpt.
RANDOM_MODEL_DRAWS = 4
ATTACK_STEPS = 10


class ValidationScores(nn.Module):
    """Accuracy and loss on clean images, under PGD-10 and, for spotting a collapse, under FGSM.

    With a `sigma`, also under Gaussian noise of that deviation.
    """

    def __init__(self, threat: Threat, with_fgsm: bool, sigma: float = 0) -> None:
        super().__init__()
        self.threat = threat
        self.with_fgsm = with_fgsm
        self.sigma = sigma
        conditions = ["clean", "robust"]
        if with_fgsm:
            conditions.append("fgsm")
        if sigma:
            conditions.append("noisy")
        names = [f"{condition}_{quantity}" for condition in conditions for quantity in ("accuracy", "loss")]
        self.means = nn.ModuleDict({name: MeanMetric(nan_strategy="disable") for name in names})
        self.answers = CatMetric(nan_strategy="disable")

    def update(self, model: Classifier, images: Tensor, labels: Tensor) -> None:
        draws = RANDOM_MODEL_DRAWS if has_reit(model) else 1
        # Half precision can weaken an attack with no sign of it.
        with torch.autocast(images.device.type, enabled=False):
            inputs = {"clean": images, "robust": self._worst(model, images, labels, draws)}
            if self.with_fgsm:
                inputs["fgsm"] = ascend(
                    model, images, labels, self.threat, start=images, steps=1, step_size=self.threat.eps, draws=draws
                )
            answers = {condition: [model(batch) for _ in range(draws)] for condition, batch in inputs.items()}
            if self.sigma:
                noise = (self.sigma * torch.randn_like(images) for _ in range(RANDOM_MODEL_DRAWS))
                answers["noisy"] = [model(images + each) for each in noise]
            for condition, logits in answers.items():
                hits = torch.stack([draw.argmax(1) == labels for draw in logits]).float()
                losses = torch.stack([cross_entropy(draw, labels) for draw in logits])
                self._mean(f"{condition}_accuracy").update(hits.mean(0))
                self._mean(f"{condition}_loss").update(losses.mean(0))
                if condition == "clean":
                    self.answers.update(logits[0].argmax(1))

    def _worst(self, model: Classifier, images: Tensor, labels: Tensor, draws: int) -> Tensor:
        worst, *others = (pgd(model, images, labels, part, ATTACK_STEPS, draws) for part in self.threat.parts())
        for other in others:
            is_worse = margin(model(other), labels) > margin(model(worst), labels)
            worst = other.where(is_worse.view(-1, 1, 1, 1), worst)
        return worst

    def finish(self) -> dict[str, Tensor]:
        """Over all ranks: the means, the images behind them, and the most predicted class's share. Starts afresh."""
        with self._mean("clean_accuracy").sync_context():
            scores = {"images": self._mean("clean_accuracy").weight.clone()}
        answers = self.answers.compute().view(-1)
        scores["same_answer_share"] = answers.unique(return_counts=True)[1].max() / len(answers)
        self.answers.reset()
        for name in self.means:
            scores[name] = self._mean(name).compute()
            self._mean(name).reset()
        return scores

    def _mean(self, name: str) -> MeanMetric:
        metric = self.means[name]
        assert isinstance(metric, MeanMetric)
        return metric


class ValidationDistances(nn.Module):
    """The mean squared distance of the embeddings from their targets, on clean images and under PGD-10."""

    def __init__(self, threat: Threat) -> None:
        super().__init__()
        self.threat = threat
        self.clean, self.robust = MeanMetric(nan_strategy="disable"), MeanMetric(nan_strategy="disable")

    def update(self, model: Classifier, images: Tensor, targets: Tensor) -> None:
        with torch.autocast(images.device.type, enabled=False):
            found = (
                pgd(model.features, images, targets, part, ATTACK_STEPS, loss=squared_distance)
                for part in self.threat.parts()
            )
            self.robust.update(torch.stack([squared_distance(model.features(each), targets) for each in found]).amax(0))
            self.clean.update(squared_distance(model.features(images), targets))

    def finish(self) -> dict[str, Tensor]:
        """Over all ranks: the means, and the images behind them. Starts afresh."""
        with self.clean.sync_context():
            scores = {"images": self.clean.weight.clone()}
        scores |= {"clean_distance": self.clean.compute(), "robust_distance": self.robust.compute()}
        self.clean.reset()
        self.robust.reset()
        return scores


def validation_passes(random: bool, with_fgsm: bool) -> int:
    """Forward plus backward passes for one image."""
    passes = 2 * ATTACK_STEPS + (5 if with_fgsm else 2)
    return RANDOM_MODEL_DRAWS * passes if random else passes
