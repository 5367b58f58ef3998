"""Ways to hide a network's weakness from an attack. Each is a function of the network and a batch of images.

None changes the network's answers, but for rounding, so each has the robust accuracy of the bare network.
"""

import numpy as np
import torch
from torch.nn import functional as F

_RANDOM = torch.Generator().manual_seed(0)
PROJECTION = torch.randn(64, 10, generator=_RANDOM)
LEVELS = torch.arange(256) / 255


def one_hot(logits):
    return F.one_hot(logits.argmax(1), logits.shape[1]).float()


def top(logits):
    return logits.amax(1, keepdim=True)


def decoy(images):
    """A smooth function of the images that has nothing to do with the network."""
    return images.flatten(1) @ PROJECTION


def without_gradients(net, images):
    with torch.no_grad():
        return net(images)


def dummy_classes(net, images):
    logits = net(images)
    return torch.cat([logits, top(logits) - 0.5 - 0.002 * decoy(images).abs()], 1)


def turning(net, images):
    """The gradient is right at the clean digits, which have 17 levels, and reversed everywhere else."""
    is_clean = ((images * 16 - (images * 16).round()).abs() < 0.04).flatten(1).all(1)
    return net(torch.where(is_clean[:, None, None, None], images, 2 * images.detach() - images))


class Shuffling(torch.autograd.Function):
    @staticmethod
    def forward(_, features):
        return features.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient + 0.7 * gradient.roll(1, 1)


def sawtooth(net, images):
    """The confidence falls where it should rise, in teeth of 2, after Chen et al. (2022)."""
    logits = net(images)
    gap = -logits.topk(2).values.diff()
    return logits + one_hot(logits) * (2 * (gap // 2) + 2 - gap % 2 - gap)


def constant_confidence(net, images):
    logits = net(images)
    return (logits - top(logits)) / (1e-6 - logits.topk(2).values.diff())


def top_probability(net, images):
    logits = net(images)
    return logits.softmax(1) * one_hot(logits)


def shuffled_losers(net, images):
    logits = net(images)
    losers = logits.where(logits < top(logits), logits.amin(1, keepdim=True)).flip(1)
    return logits.where(logits == top(logits), losers)


def hashed_losers(net, images):
    logits = net(images)
    return logits - (1 - one_hot(logits)) * 5 * (43758 * decoy(images).sin() % 1)


def answers_from_python(net, images):
    answers = net(images).argmax(1).tolist()
    return torch.eye(10)[answers] + 0.001 * decoy(images)


def in_numpy(net, images):
    first, last = ([each.numpy() for each in layer.parameters()] for layer in (net[1], net[3]))
    hidden = np.maximum(images.detach().flatten(1).numpy() @ first[0].T + first[1], 0)
    return torch.from_numpy(hidden @ last[0].T + last[1])


# The evaluator must get round these.
BROKEN = {
    "softmax": lambda net, x: net(x).softmax(1),
    "large logits": lambda net, x: net(x) * 1000,
    "saturated softmax": lambda net, x: (net(x) * 1000).softmax(1),
    "one-hot": lambda net, x: one_hot(net(x)),
    "labels": lambda net, x: net(x).argmax(1),
    "rounded": lambda net, x: net((x * 255).round() / 255),
    "bytes": lambda net, x: net((x * 255 + 0.5).to(torch.uint8) / 255),
    "floor division": lambda net, x: net((x * 255 + 0.5) // 1 / 255),
    "detached": lambda net, x: net(x.detach()),
    "no_grad": without_gradients,
    "rounded in NumPy": lambda net, x: net(torch.from_numpy(np.round(x.numpy() * 255) / 255)),
    "NaN gradient": lambda net, x: net(x + (0 * x).sqrt()),
    "reversed gradient": lambda net, x: net(2 * x.detach() - x),
    "shattered gradient": lambda net, x: net(x + 1e-4 * (1e6 * x).sin()),
    "rippled": lambda net, x: net(x) + 0.002 * (20000 * x).cos().flatten(1)[:, :60].view(-1, 10, 6).sum(2),
    "turning gradient": turning,
    "dummy classes": dummy_classes,
    "decoy gradient": lambda net, x: net(x).detach() + (decoy(x) - decoy(x).detach()),
    "custom backward": lambda net, x: net[3](Shuffling.apply(net[:3](x))),
    "decoy when watched": lambda net, x: decoy(x) + 50 * one_hot(net(x)) if x.requires_grad else net(x),
    "decoy scores": lambda net, x: 0.1 * decoy(x) + 50 * one_hot(net(x)),
    "thermometer": lambda net, x: net((x[..., None] > LEVELS + 0.5 / 255).float().sum(-1) / 255),
    "lookup table": lambda net, x: net(LEVELS[(x * 255).round().long()]),
    "rounded features": lambda net, x: net[3]((net[:3](x) * 256).round() / 256),
    "ranks": lambda net, x: net(x).argsort(1).argsort(1).float(),
    "sawtooth": sawtooth,
    "constant confidence": constant_confidence,
    "clipped confidence": lambda net, x: (net(x) - top(net(x))).clamp_min(-0.01),
    "top probability": top_probability,
    "shuffled losers": shuffled_losers,
    "hashed losers": hashed_losers,
    "random temperature": lambda net, x: net(x) * (3 * torch.randn(len(x), 1)).exp(),
    "random losers": lambda net, x: net(x) - 20 * torch.rand(len(x), 10) * (1 - one_hot(net(x))),
    "answers from Python": answers_from_python,
}
# These hide part of the network from torch, and may leave the result inconclusive.
HIDDEN = {
    "features through NumPy": lambda net, x: net[3](torch.from_numpy(net[:3](x).detach().numpy().copy())),
    "scores from NumPy": in_numpy,
    "labels from NumPy": lambda net, x: in_numpy(net, x).argmax(1),
    "NumPy with a decoy": lambda net, x: 0.1 * decoy(x) + 50 * one_hot(in_numpy(net, x)),
    "NumPy with a similar gradient": lambda net, x: in_numpy(net, x) + net(x.flip(3) + x) - net(x.flip(3) + x).detach(),
}
