"""A training attack that meets BatchNorm as the loss does."""

from dataclasses import dataclass, field

from torch.nn.modules.batchnorm import _BatchNorm

from robustvit.models.classifier import Classifier
from robustvit.strategies.modifier import Modifier, frozen_layers, require_attack
from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class BatchStatistics(Modifier):
    """In the training attack, BatchNorm uses each batch's own statistics, and records none of them.

    Running statistics lag behind weights that move fast, and the attack then aims at another network than is trained.
    """

    _frozen: set[str] = field(default_factory=set, init=False, repr=False)

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        require_attack("batch_statistics", objective)
        # These keep to their running statistics in the loss too.
        frozen = frozen_layers(classifier)
        self._frozen = {name for name, layer in classifier.named_modules() if layer in frozen}

    def shape_attack(self, attacked_network: Classifier) -> None:
        for name, layer in attacked_network.named_modules():
            if isinstance(layer, _BatchNorm) and name not in self._frozen:
                layer.training, layer.track_running_stats = True, False
