import pytest
import torch

import robustvit
from robustvit.errors import InputError
from robustvit.models.checkpoint import read_checkpoint
from robustvit.threats import named_threat
from tests import tiny


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny.train(tmp_path_factory.mktemp("run"), objective__steps=1, reit__intensity=0.2, trainer__max_epochs=1)


@pytest.mark.slow
def test_a_loaded_model_is_in_eval_mode_and_still_random(run):
    state = torch.get_rng_state()
    model = robustvit.load(run)
    assert torch.equal(state, torch.get_rng_state())
    images = tiny.batch(size=8)[0]
    assert not model.training
    assert model.spec.reit.intensity == 0.2
    assert model(images).shape == (4, 10)
    assert not torch.equal(model(images), model(images))


@pytest.mark.slow
def test_the_header_says_what_the_run_was(run):
    checkpoint = read_checkpoint(run / "last.ckpt")
    assert checkpoint.threat == named_threat("linf", 8 / 255, resolution=8)
    assert (checkpoint.data.name, checkpoint.step, checkpoint.config["objective"]["steps"]) == ("digits", 3, 1)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_loading_runs_no_code(tmp_path):
    torch.save({"robustvit": Payload(tmp_path / "touched")}, tmp_path / "best.ckpt")
    with pytest.raises(InputError, match="no robustvit checkpoint"):
        robustvit.load(tmp_path)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda stored: stored["robustvit"].update(format=4), "format 4"),
        (lambda stored: stored.pop("robustvit"), "bare weights"),
        (lambda stored: stored["robustvit"].pop("spec"), "damaged"),
        (lambda stored: stored["state_dict"].popitem(), "do not fit"),
    ],
)
@pytest.mark.slow
def test_an_altered_checkpoint_is_refused(run, tmp_path, damage, reason):
    stored = torch.load(run / "last.ckpt", weights_only=True)
    damage(stored)
    torch.save(stored, tmp_path / "x.ckpt")
    with pytest.raises(InputError, match=reason):
        robustvit.load(tmp_path / "x.ckpt")


@pytest.mark.parametrize("kept_bytes", [0, 5000])
@pytest.mark.slow
def test_a_truncated_checkpoint_is_refused_by_name(run, tmp_path, kept_bytes):
    (tmp_path / "x.ckpt").write_bytes((run / "last.ckpt").read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=r"x\.ckpt"):
        robustvit.load(tmp_path / "x.ckpt")
