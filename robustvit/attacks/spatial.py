"""The worst rotation and shift on a grid (Engstrom et al. 2019)."""

import math
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.attacks.margin import margin
from robustvit.attacks.pgd import Model

# In degrees, and as a share of each side. The largest come first, as they break the most images.
ANGLES = sorted(range(-30, 31, 5), key=abs, reverse=True)
SHIFTS = (0.1, -0.1, 0.0)
POSES = list(product(ANGLES, SHIFTS, SHIFTS))


def posed(images: Tensor, angle: float, right: float, down: float) -> Tensor:
    """Turned about the centre and moved, on a black ground, and rounded to 8 bits."""
    height, width = images.shape[2:]
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    turn = images.new_tensor([[cos, -sin * height / width], [sin * width / height, cos]])
    matrix = torch.cat([turn, turn @ images.new_tensor([[-2 * right], [-2 * down]])], 1)
    grid = F.affine_grid(matrix[None], [1, *images.shape[1:]], align_corners=False).expand(len(images), -1, -1, -1)
    return F.grid_sample(images, grid, align_corners=False).mul(255).round() / 255


@torch.no_grad()
def worst_pose(model: Model, images: Tensor, labels: Tensor, stop_early: bool) -> Tensor:
    """Each image in the pose of highest margin. With `stop_early`, in the first that is misclassified."""
    worst, highest = images.clone(), images.new_full((len(images),), -math.inf)
    index = torch.arange(len(images), device=images.device)
    # The image as it is comes first, so that one which is wrong then stays wrong.
    for pose in [None, *POSES[:-1]]:
        points = posed(images[index], *pose) if pose else images
        logits, truth = model(points), labels[index]
        margins = margin(logits, truth) if truth.ndim == 1 else (logits * (1 - 2 * truth)).amax(1)
        wins = margins > highest[index]
        worst[index[wins]], highest[index[wins]] = points[wins], margins[wins]
        if stop_early and not len(index := index[margins <= 0]):
            break
    return worst
