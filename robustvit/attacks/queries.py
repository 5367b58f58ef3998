"""What the attacks that only ask have in common: 8-bit points, a count for each image, and a limit on it."""

import math

import torch
from torch import Tensor

from robustvit.attacks.margin import clearly_wrong, margin
from robustvit.attacks.pgd import Model
from robustvit.attacks.rounding import centres, is_within, rounded, rounded_within
from robustvit.threats import Linf, Threat


class Queries:
    """The one way in which an attack reaches the model. An image leaves once it is broken, or has had its `limit`.

    Attributes:
        spent: (N,), the queries about each image so far.
        ties: (N,), those of them that changed the best point, and got the very same margin.
        best, margins: The point of highest margin that was asked about within the threat, and that margin.
    """

    def __init__(self, model: Model, images: Tensor, labels: Tensor, threat: Threat, limit: int) -> None:
        self.model, self.images, self.labels, self.threat, self.limit = model, images, labels, threat, limit
        self.spent, self.broken = torch.zeros_like(labels), torch.zeros_like(labels, dtype=torch.bool)
        self.best, self.margins = images.clone(), images.new_full((len(images),), -math.inf)
        self.ties = torch.zeros_like(labels)
        self._centres, _ = centres(images, threat)

    @property
    def active(self) -> Tensor:
        """The indices of the images that may still be asked about."""
        return (~self.broken & (self.spent < self.limit)).nonzero().squeeze(1)

    def within(self, points: Tensor, index: Tensor) -> Tensor:
        """The margins of these points of the threat, for the `active` images at `index`."""
        return self.anywhere(self.admitted(points, index), index)

    def admitted(self, points: Tensor, index: Tensor) -> Tensor:
        """The nearest 8-bit images within the threat."""
        threat, centre = self.threat.of(index), self._centres[index]
        points = threat.project(points, centre)
        if not isinstance(threat, Linf):
            return rounded_within(threat, centre, points - centre, 1)
        # The slack keeps 8/255 from becoming seven levels.
        low, high = ((centre - threat.eps) * 255 - 1e-4).ceil(), ((centre + threat.eps) * 255 + 1e-4).floor()
        return (points * 255).round().clamp(low, high) / 255

    def anywhere(self, points: Tensor, index: Tensor) -> Tensor:
        """As `within`, for any points in [0, 1]. Those outside the threat break nothing."""
        points, labels, threat = rounded(points), self.labels[index], self.threat.of(index)
        logits = self.model(points)
        self.spent[index] += 1
        margins = margin(logits, labels)
        counts = is_within(threat, points - self._centres[index]).flatten()
        self.ties[index] += (margins == self.margins[index]) & (points != self.best[index]).flatten(1).any(1)
        # Ties are taken, so that a search keeps moving where the output is flat.
        wins = counts & (margins >= self.margins[index])
        self.best[index[wins]], self.margins[index[wins]] = points[wins], margins[wins]
        self.broken[index] |= wins & clearly_wrong(logits, labels)
        return margins
