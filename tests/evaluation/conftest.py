import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from robustvit.attacks.pgd import pgd
from robustvit.threats import named_threat


@pytest.fixture(scope="session")
def digits():
    """A small ReLU network trained against L-inf 0.1 on 8 px digits, with 120 images that it has not seen."""
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = (images.float() / 16 * 255).round().view(-1, 1, 8, 8) / 255
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(512, 10))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for batch in torch.randint(120, len(images), (150, 64)):
        attacked = pgd(model, images[batch], labels[batch], named_threat(eps=0.1), steps=3)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(attacked), labels[batch]).backward()
        optimiser.step()
    return model.eval(), images[:120], labels[:120]


@pytest.fixture(scope="session")
def short_suite(tmp_path_factory):
    """The cascade's checks and escalation, with one round and next to no random search."""
    rounds = "[{name: targeted, loss: targeted, steps: 6, rivals: 3}]"
    attack = f"{{method: cascade, queries: 1, rounds: {rounds}, random_rounds: {rounds}}}"
    path = tmp_path_factory.mktemp("suite") / "short.yaml"
    path.write_text(f"{{format: 1, name: short, version: 1, attacks: [{attack}]}}")
    return str(path)


class Wrapped(nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, images):
        return self.call(self.model, images)


@pytest.fixture(scope="session")
def wrap():
    """`wrap(model, lambda model, images: ...)` as a module."""
    return Wrapped
