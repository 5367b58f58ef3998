"""The model that is scored is the model that was given."""

import copy

import pytest
import torch
from torch import nn

import robustvit
from robustvit.errors import InputError
from robustvit.evaluation.victim import choose_device

pytestmark = pytest.mark.slow
EPS = 0.12


def accuracy(model, images, labels):
    with torch.no_grad():
        return (model(images).argmax(1) == labels).double().mean().item()


@pytest.fixture(scope="module")
def few(digits):
    model, images, labels = digits
    return model, images[:43], labels[:43]


@pytest.fixture(scope="module")
def evaluate(few, short_suite):
    return lambda model: robustvit.evaluate(model, *few[1:], EPS, short_suite)


@pytest.fixture(scope="module")
def bare(few, evaluate):
    return evaluate(few[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_model_that_casts_its_own_input_keeps_its_precision(few, evaluate, bare, wrap, dtype):
    model, images, labels = few
    own = wrap(copy.deepcopy(model).to(dtype), lambda model, x: model(x.to(dtype)))
    report = evaluate(own)
    assert (report.clean_accuracy, report.warnings) == (pytest.approx(accuracy(own, images, labels)), [])
    assert report.robust_accuracy == pytest.approx(accuracy(own, report.adversarial, labels))
    assert report.robust_accuracy == pytest.approx(bare.robust_accuracy, abs=0.03)


def test_a_cast_that_would_change_the_answers_is_not_made(few, evaluate, bare, wrap):
    model = few[0]
    # In fp32, adding this much wipes out the image.
    shifted = wrap(copy.deepcopy(model).double(), lambda model, x: model(x.to(model[0].weight) + 1e9 - 1e9))
    report = evaluate(shifted)
    assert (report.clean_accuracy, report.robust_accuracy) == (bare.clean_accuracy, bare.robust_accuracy)


class Adapting(nn.Module):
    """Lowers the entropy of its answers by one step at each call, after Wang et al. (2021)."""

    def __init__(self, model):
        super().__init__()
        self.model = copy.deepcopy(model)
        self.optimiser = torch.optim.Adam(self.model.parameters(), 0.01)

    @torch.enable_grad()
    def forward(self, images):
        logits = self.model(images)
        torch.special.entr(logits.softmax(1)).sum(1).mean().backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return logits


def test_a_model_that_learns_as_it_runs_is_scored_from_the_state_it_came_in_and_gets_it_back(few, evaluate, bare):
    model = few[0]
    adapting = Adapting(model)
    report = evaluate(adapting)
    assert (report.clean_accuracy, report.robust_accuracy) == (bare.clean_accuracy, bare.robust_accuracy)
    assert "changes itself" in " ".join(report.warnings)
    assert "is random" not in " ".join(report.warnings)
    torch.testing.assert_close(adapting.model.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert not adapting.optimiser.state


def test_a_model_built_under_inference_mode_is_attacked_like_any_other(few, evaluate, bare):
    model = few[0]

    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.ones(1)
            self.model = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(512, 10))
            self.model.load_state_dict(model.state_dict())

        def forward(self, images):
            return self.model(images / self.scale)

    with torch.inference_mode():
        built = Scaled()
    before = [id(each) for each in (*built.parameters(), built.scale)]
    report = evaluate(built)
    assert (report.attacks, report.warnings) == (bare.attacks, [])
    assert [id(each) for each in (*built.parameters(), built.scale)] == before


@pytest.mark.parametrize("size", [8, 32])
def test_a_module_exported_for_one_batch_size_is_evaluated_like_its_source(few, evaluate, bare, size):
    model, images, _ = few
    report = evaluate(torch.export.export(model, (images[:size],)).module())
    assert (report.attacks, report.warnings) == (bare.attacks, [])


def weight_normalised(model, _):
    nn.utils.parametrizations.weight_norm(model[0])
    return model


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("convert", [torch.jit.trace, weight_normalised])
def test_weights_that_are_held_in_another_way_are_attacked_alike(few, evaluate, bare, convert):
    model, images, _ = few
    converted = convert(copy.deepcopy(model), images)
    report = evaluate(converted)
    assert (report.attacks, report.warnings) == (bare.attacks, [])
    assert all(each.requires_grad for each in converted.parameters())


def test_a_model_that_fails_on_a_large_batch_alone_is_refused_in_one_line(few, evaluate, wrap):
    model = few[0]
    limited = wrap(model, lambda model, x: model(x) + torch.zeros(20, 10)[: len(x)])
    with pytest.raises(InputError, match="in a batch of 43"):
        evaluate(limited)


@pytest.fixture
def newer_precision_settings():
    torch.backends.fp32_precision = "tf32"
    torch.backends.mkldnn.conv.fp32_precision = "bf16"
    yield
    torch.backends.fp32_precision = torch.backends.mkldnn.conv.fp32_precision = "none"


def precisions():
    backends = torch.backends
    operations = backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv
    return tuple(operation.fp32_precision for operation in operations)


def test_the_callers_fp32_precision_is_set_aside_and_restored(few, evaluate, bare, wrap, newer_precision_settings):
    model = few[0]
    before, seen = precisions(), set()
    report = evaluate(wrap(model, lambda model, x: seen.add(precisions()) or model(x)))
    assert (report.attacks, seen, precisions()) == (bare.attacks, {("ieee",) * 3}, before)
    torch.backends.fp32_precision = "none"
    assert precisions() == ("none", "none", "bf16")


@pytest.mark.parametrize("newer", [False, True])
def test_a_gpus_convolutions_lose_tf32_and_get_it_back(request, newer):
    from robustvit.models.state import full_precision

    if newer:
        request.getfixturevalue("newer_precision_settings")
    cudnn = torch.backends.cudnn
    with full_precision(torch.device("cuda")):
        assert (cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.allow_tf32) == ("ieee", True, False)
    torch.backends.fp32_precision = "none"
    assert (cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.allow_tf32) == ("tf32", False, True)


def test_an_apple_gpu_is_accepted_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device("mps") == torch.device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="no device mps"):
        choose_device("mps")
