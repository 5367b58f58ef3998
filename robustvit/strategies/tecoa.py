"""TeCoA (Mao et al. 2023): hardening a zero-shot model with labels."""

from dataclasses import dataclass

from robustvit.errors import InputError
from robustvit.models.classifier import Classifier
from robustvit.strategies.objective import Objective
from robustvit.strategies.pgd import PGD
from robustvit.threats import Linf


@dataclass(eq=False, kw_only=True)
class TeCoA(PGD):
    """PGD training of the image tower, against the fixed embeddings of the classes' texts.

    Args:
        eps: The radius of the attack. Default: 2/255 for L-inf.
    """

    default_threat = Linf(2 / 255)
    default_lr = 1e-5
    trains_head = False

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        if classifier.spec.head_kind != "zero_shot":
            raise InputError(f"TeCoA needs a zero-shot model, and {classifier.spec.name} is none: use fare or pgd")
