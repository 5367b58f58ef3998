import os
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from robustvit.data.catalogue import open_dataset
from robustvit.export import runtime
from robustvit.models.build import ModelConfig, build
from robustvit.models.checkpoint import Header, write_checkpoint
from robustvit.specs.data import DataSpec
from robustvit.specs.errors import InputError
from robustvit.specs.model import ReitSpec
from robustvit.specs.threat import ThreatModel


@pytest.fixture(scope="session")
def digit_model():
    """A one-block ViT that gets most digits right."""
    torch.manual_seed(0)
    digits = open_dataset(DataSpec("digits"))
    shape = {"embed_dim": 32, "depth": 1, "num_heads": 2, "mlp_ratio": 1}
    model = build(ModelConfig(patch_size=4, arguments=shape).spec(digits.class_names, 8))
    images, labels = digits.train.read(range(len(digits.train)), 8), torch.from_numpy(digits.train.labels)
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for rows in torch.randint(len(labels), (150, 64)):
        optimiser.zero_grad()
        F.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimiser.step()
    return model.eval().requires_grad_(False)


@pytest.fixture(scope="session")
def save(digit_model):
    """Writes a checkpoint of the digit model, or of another, with changes to its spec."""

    def save(path, model=digit_model, data=DataSpec("digits"), split=None, **changes):  # noqa: B008
        header = Header(
            replace(model.spec, **changes), ThreatModel("linf", 0.1, model.spec.image_size), data, split, {}
        )
        path.parent.mkdir(exist_ok=True)
        write_checkpoint(path, header, {"state_dict": model.state_dict(prefix="classifier.")})
        return path

    return save


@pytest.fixture(scope="session")
def runs(save, tmp_path_factory):
    """Two run folders: the digit model, and the same with ReiT."""
    folder = tmp_path_factory.mktemp("runs")
    save(folder / "plain/best.ckpt")
    save(folder / "<b>reit/best.ckpt", reit=ReitSpec(intensity=0.3, search_steps=1))
    return folder / "plain", folder / "<b>reit"


@pytest.fixture(scope="session")
def web_runtime():
    try:
        return runtime.runtime_files()
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
