"""A training attack that meets BatchNorm as the loss does."""

from dataclasses import dataclass

from torch.nn.modules.batchnorm import _BatchNorm

from robustvit.models.classifier import Classifier
from robustvit.strategies.modifier import Modifier, require_attack
from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class BatchStatistics(Modifier):
    """In the training attack, BatchNorm uses each batch's own statistics, and records none of them.

    Running statistics lag behind weights that move fast, and the attack then aims at another network than is trained.
    """

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        require_attack("batch_statistics", objective)

    def shape_attack(self, attacked_network: Classifier) -> None:
        for layer in attacked_network.modules():
            if isinstance(layer, _BatchNorm):
                layer.training, layer.track_running_stats = True, False
