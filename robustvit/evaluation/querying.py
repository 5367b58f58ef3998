"""Suite queries: the attack of someone who can only ask the model, with a cap on how often."""

import torch
from torch import Tensor

from robustvit.attacks.label_search import label_search
from robustvit.attacks.queries import Queries
from robustvit.attacks.score_search import score_search
from robustvit.attacks.transfer import transfer_examples
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.protocol import Protocol
from robustvit.threats import L2, Linf

# Of each image's cap. The model's examination takes up to four, the judge three, and a target one.
RESERVED_QUERIES = 8
# A sign counts if it shows on more than this many images, and more than this share of them.
FEW_IMAGES, FEW_SHARE = 1, 0.1


def run_queries(judge: Judge, protocol: Protocol) -> list[int | None]:
    """Attack the judge's images. For each that is then broken, the queries that it took, with its own first one."""
    assert protocol.max_queries is not None
    index, spent = judge.open.nonzero().squeeze(1), torch.ones_like(judge.labels)
    if len(index):
        images, labels, threat = judge.images[index], judge.labels[index], judge.threat.of(index)
        queries = Queries(judge.victim, images, labels, threat, protocol.max_queries - RESERVED_QUERIES)
        guesses = []
        if protocol.surrogate:
            judge.victim.progress.stage("surrogate", judge.open)
            guesses = list(transfer_examples(protocol.surrogate, images, labels, threat, protocol.batch_size))
        for guess in guesses:
            if len(active := queries.active):
                queries.within(guess[active], active)

        judge.victim.progress.stage("queries", judge.open)
        if protocol.access == "scores":
            score_search(queries)
        if protocol.access != "transfer" and len(queries.active):
            # Flat scores still show the answer.
            if not isinstance(threat, Linf | L2):
                judge.signs.add("flat scores")
            elif label_search(queries, guesses, _misclassified(judge, protocol, index)) > FEW_SHARE * len(judge.images):
                judge.signs.add("no start")
        judge.offer(str(protocol.access), queries.best, index)
        spent[index] += queries.spent
        if (queries.broken & (judge.robust()[index] > 0)).sum() > FEW_IMAGES:
            judge.signs.add("varying")
    return [None if stands else count for stands, count in zip(judge.robust().tolist(), spent.tolist(), strict=True)]


def _misclassified(judge: Judge, protocol: Protocol, index: Tensor) -> list[Tensor]:
    """For the images at `index`, other images that are likely to get an answer which would break them."""
    images = judge.images[index]
    if protocol.starts is not None and len(protocol.starts):
        return [each.to(images).expand_as(images) for each in protocol.starts]
    differs = judge.clean_predictions.to(index.device) != judge.labels[index, None]
    distances = torch.cdist(images.flatten(1), judge.images.flatten(1)).where(differs, torch.inf)
    return [judge.images[distances.argmin(1)]]
