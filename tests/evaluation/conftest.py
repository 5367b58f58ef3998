import pytest
import torch
import yaml
from sklearn.datasets import load_digits
from torch import nn

from robustvit.attacks.pgd import pgd
from robustvit.config.bundle import BUNDLE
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
    """The cascade's checks and escalation, with short rounds and next to no random search."""
    # A last stage that breaks nothing spares the restarts.
    rounds = "[{name: targeted, loss: targeted, steps: 6, rivals: 3}, {name: last, loss: margin, steps: 1}]"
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


@pytest.fixture(scope="session")
def train_mlp():
    """Trains an undefended network of one hidden layer on the digits that `plain` leaves over."""
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = (images.float() / 16 * 255).round().view(-1, 1, 8, 8) / 255

    def train(activation=None, seed=0):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 48), activation or nn.ReLU(), nn.Linear(48, 10))
        optimiser = torch.optim.Adam(model.parameters(), 0.02)
        for batch in torch.randint(60, len(images), (60, 128)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
        return model.eval().requires_grad_(False), images[:60], labels[:60]

    return train


@pytest.fixture(scope="session")
def plain(train_mlp):
    """An undefended network, with 60 images that it has not seen."""
    return train_mlp()


@pytest.fixture(scope="session")
def brief(tmp_path_factory):
    """`brief(name)` is a shipped suite with fewer rounds and little random search, to save time."""
    folder = tmp_path_factory.mktemp("brief")

    def brief(name="adaptive"):
        suite = yaml.safe_load((BUNDLE / "configs" / "suites" / f"{name}.yaml").read_text())
        (attack,) = suite["attacks"]
        attack |= {"queries": 30, "rounds": [*attack["rounds"][:3], attack["rounds"][-1] | {"steps": 3}]}
        if "random_rounds" in attack:
            attack["random_rounds"] = attack["random_rounds"][:4]
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(suite))
        return str(folder / f"{name}.yaml")

    return brief
