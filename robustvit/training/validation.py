"""Clean and robust accuracy on the held-out images or, with no labels, the distance of their embeddings."""

from typing import Any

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
ATTACK_STEPS, FINISHING_STEPS = 10, 2
# An image nearly broke if it lacks this share of the margin that the attack gained.
NEAR_SHARE = 0.05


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

    def update(self, model: Classifier, images: Tensor, labels: Tensor, bf16: bool = False) -> None:
        """With `bf16` the attack searches in that. Its examples are always scored in fp32."""
        draws = RANDOM_MODEL_DRAWS if has_reit(model) else 1
        with torch.autocast(images.device.type, enabled=False):
            inputs = {"clean": images, "robust": self._worst(model, images, labels, draws, bf16)}
            if self.with_fgsm:
                inputs["fgsm"] = ascend(
                    model, images, labels, self.threat, start=images, steps=1, step_size=self.threat.eps, draws=draws
                )
            answers = {condition: [model(batch) for _ in range(draws)] for condition, batch in inputs.items()}
            if self.sigma:
                noise = (self.sigma * torch.randn_like(images) for _ in range(RANDOM_MODEL_DRAWS))
                answers["noisy"] = [model(images + each) for each in noise]
            for condition, logits in answers.items():
                hits = torch.stack([_is_right(draw, labels) for draw in logits]).float()
                losses = torch.stack([cross_entropy(draw, labels) for draw in logits])
                self._mean(f"{condition}_accuracy").update(hits.mean(0))
                self._mean(f"{condition}_loss").update(losses.mean(0))
                if condition == "clean":
                    self.answers.update(_answer_codes(logits[0]))

    def _worst(self, model: Classifier, images: Tensor, labels: Tensor, draws: int, bf16: bool) -> Tensor:
        worst, *others = (_attacked(model, images, labels, part, draws, bf16) for part in self.threat.parts())
        for other in others:
            is_worse = _margins(model(other), labels) > _margins(model(worst), labels)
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


def _attacked(model: Classifier, images: Tensor, labels: Tensor, threat: Threat, draws: int, bf16: bool) -> Tensor:
    """bf16 can weaken an attack with no sign of it, so the images that nearly broke get more steps in fp32."""
    with torch.autocast(images.device.type, torch.bfloat16, enabled=bf16, cache_enabled=False):
        found = pgd(model, images, labels, threat, ATTACK_STEPS, draws)
    if not bf16:
        return found
    clean, reached = (_margins(model(each), labels) for each in (images, found))
    near = ((reached < 0) & (-reached < NEAR_SHARE * (reached - clean))).nonzero().squeeze(1)
    if len(near):
        settings: dict[str, Any] = {"steps": FINISHING_STEPS, "step_size": threat.eps / 4, "draws": draws}
        found[near] = ascend(model, images[near], labels[near], threat, start=found[near], **settings)
    return found


def _margins(logits: Tensor, labels: Tensor) -> Tensor:
    """With many labels, that of the one which is nearest to being wrong."""
    margins = margin(logits.movedim(1, -1), labels)
    return margins if labels.ndim == 1 else margins.amax(1)


def _is_right(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).view(len(labels), -1).all(1)


def _answer_codes(logits: Tensor) -> Tensor:
    """A number for each image, which is the same where the answers are."""
    answers = logits.argmax(1)
    return answers if answers.ndim == 1 else (answers * (2 + torch.arange(answers.shape[1]).to(logits)).sqrt()).sum(1)


class ValidationDistances(nn.Module):
    """The mean squared distance of the embeddings from their targets, on clean images and under PGD-10."""

    def __init__(self, threat: Threat) -> None:
        super().__init__()
        self.threat = threat
        self.clean, self.robust = MeanMetric(nan_strategy="disable"), MeanMetric(nan_strategy="disable")

    def update(self, model: Classifier, images: Tensor, targets: Tensor, bf16: bool = False) -> None:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=bf16, cache_enabled=False):
            parts = self.threat.parts()
            found = [pgd(model.features, images, targets, part, ATTACK_STEPS, loss=squared_distance) for part in parts]
        with torch.autocast(images.device.type, enabled=False):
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
