"""Other ways to call a model, whose gradients and scores an attack can use where the model's own mislead.

Examples that are found through them are always judged on the model as it is.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from robustvit.attacks.randomness import NoiseOff
from robustvit.attacks.relaxations import USUAL_WIDTH
from robustvit.attacks.tracing import Trace
from robustvit.errors import InputError
from robustvit.evaluation.probes import JUMP, TRACE_MEMORY, Probes, Slope, top_gap
from robustvit.evaluation.victim import Forward, Victim
from robustvit.models.outputs import logits_in
from robustvit.models.reit import reit_mode

PASS_THROUGH, TRANSFER = "pass-through", "transfer"
# The tensors inside a model that are looked at, and the share of its decisions that those chosen must account for.
MOST_SCORES, EXPLAINED = 256, 0.75
# No one width of the stand-ins suits every network: a wide one sees far, and a narrow one sees which steps are near.
NARROW_WIDTHS = (0.03, 0.125)


class Head(NamedTuple):
    """Scores inside a model that decide its answer: their place among a trace's, and the usual gap of the top two."""

    position: int
    gap: float


class Traced:
    """Calls the model under a `Trace`. With `heads`, their scores are attacked in place of its output.

    Attributes:
        saw_all: Whether the trace has followed all that leads to those scores, in every call so far.
    """

    def __init__(
        self, victim: Victim, heads: Sequence[Head] = (), skip_preprocessing: bool = False, width: float = USUAL_WIDTH
    ) -> None:
        self.victim, self.heads, self.skip_preprocessing, self.width = victim, heads, skip_preprocessing, width
        self.saw_all = not skip_preprocessing

    def __call__(self, model: nn.Module, batch: Tensor) -> tuple[Any, Tensor | None]:
        trace = Trace(batch, self.skip_preprocessing)
        output, scores = trace.run(lambda images: self.victim.forward(model, images), self.width)
        output, inner = logits_in(output), _candidates(trace, self.victim)
        if not self.heads or any(head.position not in inner for head in self.heads):
            self.saw_all &= trace.first_gap is None and output.is_floating_point()
            return trace.float_shadow(output), None if scores is None else trace.shadow(scores)
        self.saw_all &= trace.first_gap is None or trace.first_gap > max(head.position for head in self.heads)
        if len(self.heads) == 1:
            return output, inner[self.heads[0].position]
        # A soft vote. A member that is well past its boundary leaves the gradient to the others.
        votes = [(self.victim.padded(inner[position]) / gap).log_softmax(1) for position, gap in self.heads]
        return output, torch.stack(votes).logsumexp(0)


class Surrogate(NamedTuple):
    """`stage` is the name under which its attack is reported."""

    stage: str
    model: Victim
    traced: Traced
    slope: Slope


def find_surrogates(probes: Probes, own: Slope) -> list[Surrogate]:
    """As far as the model allows: through all of it, up to the scores inside it, and round its preprocessing."""
    victim = copy(probes.victim)
    victim.batch_size = max(1, victim.batch_size // TRACE_MEMORY)
    heads = _find_heads(victim, probes)
    found: list[Surrogate] = []

    def add(stage: str, traced: Traced) -> None:
        if model := victim.through(traced):
            found.append(Surrogate(stage, model, traced, Slope(probes, model)))

    add(PASS_THROUGH, Traced(victim))
    if heads:
        add(TRANSFER, Traced(victim, heads))
    if found and not found[-1].slope.is_like(own):
        for width in NARROW_WIDTHS:
            add(TRANSFER if heads else PASS_THROUGH, Traced(victim, heads, width=width))
    add(TRANSFER, Traced(victim, heads, skip_preprocessing=True))
    return found


def _find_heads(victim: Victim, probes: Probes) -> list[Head]:
    """The scores inside the model whose highest changes just where its answer does, and without a jump.

    That is the logits behind whatever is done to them, or the members of a vote. A network whose scores merely agree
    with the answers is never taken. Of several that would do, the first to be computed are.
    """

    def describe(model: nn.Module, batch: Tensor) -> Tensor:
        """For each image and candidate, the highest class and its gap to the next."""
        trace = Trace(batch)
        trace.run(model)
        table = batch.new_full((len(batch), MOST_SCORES, 2), -1, dtype=torch.float32)
        for position, scores in _candidates(trace, victim).items():
            logits = victim.kept(victim.padded(scores.detach()))
            table[:, position] = torch.stack([logits.argmax(1), top_gap(logits)], 1)
        return table

    described = probes.steady(lambda images: victim.batched(describe, images, victim.batch_size))
    if not len(probes.near) or not victim.batched.repeatable:
        return []
    try:
        near, far, usual = (described(each) for each in (probes.near, probes.far, probes.images))
    except InputError:
        return []
    near_answer, far_answer = (
        probes.steady(victim)(each).argmax(1, keepdim=True) for each in (probes.near, probes.far)
    )
    gaps = usual[..., 1].mean(0)
    explains = (near[..., 0] != far[..., 0]) & ((near[..., 0] == near_answer) | (far[..., 0] == far_answer))
    explains &= torch.maximum(near[..., 1], far[..., 1]) <= JUMP * gaps
    explains = explains[(near_answer != far_answer)[:, 0]]
    if not len(explains) or explains.any(1).float().mean() < EXPLAINED:
        return []
    counts = explains.sum(0)
    if counts.max() == explains.any(1).sum():
        positions = [int(counts.argmax())]
    else:
        positions = explains[explains.any(1)].int().argmax(1).unique().tolist()
    return [Head(position, gaps[position].item()) for position in positions]


def _candidates(trace: Trace, victim: Victim) -> dict[int, Tensor]:
    scores = enumerate(trace.scores[:MOST_SCORES])
    return {position: each for position, each in scores if each.shape[1] <= victim.outputs}


def without_noise(forward: Forward) -> Forward:
    """With ReiT's term and dropout off, and each Gaussian or uniform draw replaced by its mean."""

    def quiet(model: nn.Module, batch: Tensor) -> tuple[Any, Tensor | None]:
        with reit_mode(model, "off"), NoiseOff():
            return forward(model, batch)

    return quiet
