"""`robustvit.fit`, on models and data that the caller owns."""

import copy
import io
import logging
import os
import signal
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml
from lightning import Callback
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import robustvit
from robustvit import L1, L2, Linf, Patch, Union
from robustvit.commands import main
from robustvit.errors import InputError
from robustvit.models.card import card_of
from robustvit.models.checkpoint import read_checkpoint
from robustvit.strategies import FGSM, PGD, TRADES, Awp, BatchStatistics, Clip, Ema, EpsWarmup, Unfreeze
from tests import tiny

QUIET = {"max_epochs": 2, "accelerator": "cpu", "precision": "32-true", "enable_progress_bar": False, "logger": False}
BRIEF = {"max_epochs": 1, "limit_val_batches": 0}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Net(nn.Module):
    def __init__(self, channels=1, classes=2):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(4, classes)

    def forward(self, images):
        self.seen = self.body(images)
        return self.head(self.seen.mean((2, 3)))


def digits_net():
    return Net(3, 10)


def dark_and_bright(count=40, shape=(1, 6, 9)):
    labels = torch.arange(count) % 2
    noise = torch.rand(count, *shape, generator=torch.Generator().manual_seed(count))
    return 0.3 * noise + 0.7 * labels.view(-1, 1, 1, 1), labels


def fit(model, data=None, trainer=(), **settings):
    settings = {"objective": PGD(steps=2), "batch_size": 12} | settings
    return robustvit.fit(model, dark_and_bright() if data is None else data, trainer=QUIET | dict(trainer), **settings)


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def small_vit():
    return timm.create_model("vit_tiny_patch16_224", img_size=8, patch_size=4, embed_dim=12, depth=2, num_classes=2)


@pytest.mark.slow
def test_an_own_model_is_hardened_in_place_and_loads_into_its_own_class():
    model, train_set = Net(), TensorDataset(*dark_and_bright())
    strategies = {"threat": Linf(8 / 255), "objective": TRADES(beta=6, steps=2), "modifiers": [Ema()]}
    run = fit(model, train_set, {"max_epochs": 12}, optimizer={"lr": 0.05}, out="runs/mine", **strategies)
    assert (run.model, run.model.training, run.folder) == (model, False, Path("runs/mine"))
    assert same_weights(robustvit.load("runs/mine", model=Net()), model)
    assert robustvit.evaluate(run.model, *dark_and_bright(20), eps=8 / 255).robust_accuracy == 1
    config = yaml.safe_load(Path("runs/mine/config.yaml").read_text())
    assert (config["objective"]["class_path"], config["ema"]) == ("trades", {"decay": 0.995})
    with pytest.raises(InputError, match="model="):
        robustvit.load("runs/mine")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["name", "factory"])
def test_one_seed_gives_the_same_weights_from_python_and_from_the_command_line(source):
    sections = {"data": {"train_images": 20, "validation_images": 6}, "trainer": QUIET}
    Path("shared.yaml").write_text(yaml.safe_dump(sections))
    flags = "--seed_everything=3 --data.batch_size=8 --threat.eps=4/255 --objective=trades --objective.steps=2"
    torch.manual_seed(3)
    if source == "name":
        model, named = "test_resnet", ["--model.name=test_resnet", "--model.pretrained=false"]
        sections["model"] = {"pretrained": False}
    else:
        model, named = digits_net(), [f"--model.factory={__name__}.digits_net"]
    strategies = {"threat": Linf(4 / 255), "objective": TRADES(steps=2), "modifiers": [Clip(), Ema()]}
    robustvit.fit(model, "digits", seed=3, batch_size=8, out="python", **strategies, **sections)
    main(["fit", "--config=shared.yaml", "--out=shell", "--clip=true", "--ema=true", *flags.split(), *named])
    first, second = (tiny.weights(Path(run, "last.ckpt")) for run in ("python", "shell"))
    assert first.keys() == second.keys()
    assert all(map(torch.equal, first.values(), second.values()))


def test_the_same_objects_serve_twice_in_a_row_and_leave_the_callers_random_state():
    @dataclass(eq=False, kw_only=True)
    class Own(FGSM):
        weight: float = 2.0

    first, objective, modifiers = Net(), Own(), [Ema(), EpsWarmup()]
    second, state = copy.deepcopy(first), torch.get_rng_state()
    runs = [fit(each, objective=objective, threat=L2(0.5), modifiers=modifiers) for each in (first, second)]
    assert same_weights(first, second)
    assert runs[0].folder != runs[1].folder
    assert (objective.threat, torch.equal(state, torch.get_rng_state())) == (Linf(8 / 255), True)
    stored = yaml.safe_load((runs[0].folder / "config.yaml").read_text())
    assert stored["objective"].items() >= {"norm": "l2", "eps": 0.5, "weight": 2}.items()


@pytest.mark.slow
def test_a_stopped_run_goes_on_from_python_and_not_from_the_command_line(capsys):
    class Stop(Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 4:
                raise ZeroDivisionError

    whole = Net()
    broken, loader = copy.deepcopy(whole), DataLoader(TensorDataset(*dark_and_bright()), batch_size=12, shuffle=True)
    fit(whole, loader, batch_size=None, out="whole")
    with pytest.raises(ZeroDivisionError):
        fit(broken, loader, batch_size=None, out="broken", modifiers=[Stop()])
    assert same_weights(fit(Net(), loader, out="broken", ckpt_path="last").model, whole)
    with pytest.raises(SystemExit):
        main(["fit", "--out=broken", "--ckpt_path=last"])
    assert "the same call of robustvit.fit" in capsys.readouterr().err


class Lora(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.down = base, nn.Linear(base.in_features, 2, bias=False)
        self.up = nn.Parameter(torch.zeros(2, base.out_features))

    def forward(self, tokens):
        return self.base(tokens) + self.down(tokens) @ self.up


def test_a_vit_comes_back_with_its_own_classes_and_its_lora_wrappers_train():
    model = small_vit().requires_grad_(False)
    model.head.requires_grad_()
    for block in model.blocks:
        block.attn.qkv = Lora(block.attn.qkv)
    before, data = copy.deepcopy(model), dark_and_bright(shape=(3, 8, 8))
    fit(model, data, modifiers=[Unfreeze()])

    def anatomy(network):
        return [
            (type(layer), vars(layer).keys() - {"_robustvit_card", "_robustvit_seen"}) for layer in network.modules()
        ]

    assert anatomy(model) == anatomy(before)
    assert model.forward_features(data[0]).shape[1] == 5
    for (name, weight), old in zip(model.named_parameters(), before.parameters(), strict=True):
        assert weight.requires_grad == old.requires_grad != torch.equal(weight, old), name
    torch.save(model, pickled := io.BytesIO())
    assert b"robustvit." not in pickled.getvalue()


def test_a_wrapper_that_reads_every_token_of_a_vit_gets_every_token():
    class Pooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.vit, self.head = small_vit(), nn.Linear(5 * 12, 2)

        def forward(self, images):
            return self.head(self.vit.forward_features(images).flatten(1))

    model = Pooled()
    before = copy.deepcopy(model)
    assert not same_weights(fit(model, dark_and_bright(shape=(3, 8, 8))).model, before)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_is_attacked_with_its_latest_weights():
    plain = nn.Sequential(nn.Flatten(), nn.Linear(54, 8), nn.Tanh(), nn.Linear(8, 2))
    scripted = torch.jit.script(copy.deepcopy(plain))
    for model in (plain, scripted):
        fit(model, optimizer={"name": "sgd", "lr": 0.5})
    torch.testing.assert_close(dict(scripted.state_dict()), dict(plain.state_dict()))


def test_hooks_are_found_on_any_callback():
    class Halved(Callback):
        def eps_share(self):
            return 0.5

    model = Net()
    halved, small = copy.deepcopy(model), copy.deepcopy(model)
    fit(halved, trainer={"callbacks": [Halved()], "limit_val_batches": 0}, threat=Linf(0.25))
    fit(small, trainer={"limit_val_batches": 0}, threat=Linf(0.125))
    assert same_weights(halved, small)
    assert not same_weights(halved, fit(model, trainer={"limit_val_batches": 0}, threat=Linf(0.25)).model)


@pytest.mark.parametrize(
    "threat", [L1(2), Patch(side=2), Union(Linf(0.1), L1(2)), L2(1, mask=torch.eye(6, 9))], ids=str
)
def test_every_threat_is_trained_within_and_stored(threat):
    class Checked(PGD):
        def loss(self, model, images, attacked, labels):
            sizes.append(threat.measure(attacked - images))
            return super().loss(model, images, attacked, labels)

    sizes = []
    run = fit(Net(), objective=Checked(steps=3), threat=threat, trainer={"max_epochs": 1})
    assert threat.eps / 2 < torch.cat(sizes).mean() <= torch.cat(sizes).max() <= threat.eps + 1e-4
    assert read_checkpoint(run.folder / "best.ckpt").threat == threat.fitted((0, 1, 6, 9))


@pytest.mark.slow
def test_a_union_from_the_command_line_is_resumed_evaluated_and_reported():
    members = "--threat.members=[{norm: linf, eps: 4/255}, {norm: patch, eps: 2}]"
    Path("tiny.yaml").write_text(yaml.safe_dump(tiny.settings(objective="n_fgsm", trainer__max_epochs=1)))
    main(["fit", "--config=tiny.yaml", "--threat.norm=union", members, "--out=run"])
    main(["fit", "--out=run", "--ckpt_path=last", "--trainer.max_epochs=2"])
    main(["evaluate", "--checkpoint=run", "--samples=4", "--suite=quick", "--out=run/quick"])
    main(["report", "run"])
    assert Path("run/report.html").read_text().count("L-inf 4/255 or Patch of 2 x 2 at 8 px") > 1


@pytest.mark.parametrize("number", [np.float64, np.float32])
def test_numpys_numbers_train_as_pythons_do(number):
    def trained(number, whole):
        torch.manual_seed(0)
        objective, threat = TRADES(beta=number(1.0), steps=whole(2)), Linf(number(0.125))
        settings = {"optimizer": {"lr": number(0.25)}, "batch_size": whole(18), "seed": whole(3)}
        run = fit(
            Net(), None, BRIEF, objective=objective, threat=threat, modifiers=[Clip(max_norm=number(2))], **settings
        )
        return run.model, yaml.safe_load((run.folder / "config.yaml").read_text())

    (model, config), (expected_model, expected_config) = trained(number, np.int64), trained(float, int)
    assert same_weights(model, expected_model)
    assert (config, config["objective"]["beta"]) == (expected_config, 1)


@pytest.mark.parametrize(
    ("settings", "eps"),
    [
        ({"objective": PGD(eps=8 / 255)}, 8 / 255),
        ({"objective": PGD(threat=Linf(8 / 255))}, 8 / 255),
        ({"threat": Linf(8 / 255)}, 8 / 255),
        ({"objective": {"class_path": "pgd", "eps": 8 / 255}}, 8 / 255),
        ({"objective": PGD()}, 2 / 255),
    ],
)
def test_an_eps_that_is_given_wins_over_a_files_even_if_it_is_the_default(settings, eps):
    Path("small.yaml").write_text("threat: {eps: 2/255}")
    run = fit(Net(), None, BRIEF, config="small.yaml", **settings)
    assert read_checkpoint(run.folder / "last.ckpt").threat.eps == eps


@pytest.mark.parametrize("fails", [False, True])
def test_the_callers_process_is_left_as_it_was(monkeypatch, fails):
    def state():
        loggers = ("", "robustvit", "lightning", "lightning.pytorch", "lightning.fabric")
        return {
            "flags": (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark),
            "environment": dict(os.environ),
            "levels": [logging.getLogger(name).level for name in loggers],
            "path": list(sys.path),
            "handlers": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            "random": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()),
        }

    Path(f"own_{fails}.py").write_text(
        f"import lightning\nclass Own(lightning.Callback):\n  def on_train_end(*_): assert not {fails}"
    )
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    model, before = Net(), state()
    with pytest.raises(AssertionError) if fails else nullcontext():
        fit(model, None, BRIEF | {"deterministic": True}, **{"trainer.callbacks": [f"own_{fails}.Own"]})
    assert state() == before


@pytest.mark.parametrize("modifiers", [[], [Ema(), Awp(), BatchStatistics()]], ids=["alone", "with modifiers"])
@pytest.mark.parametrize("in_eval_mode", [True, False])
def test_a_frozen_backbone_keeps_its_batchnorm_statistics(modifiers, in_eval_mode):
    model = Net()
    model.body.requires_grad_(False).train(not in_eval_mode)
    before = copy.deepcopy(model)
    fit(model, objective=TRADES(steps=1), modifiers=modifiers, optimizer={"weight_decay": 0.1})
    assert same_weights(model.body, before.body)
    assert not same_weights(model.head, before.head)


def test_a_single_output_trains_alike_as_a_logit_and_through_a_sigmoid():
    logit = nn.Sequential(nn.Flatten(), nn.Linear(54, 1))
    probability = nn.Sequential(*copy.deepcopy(logit), nn.Sigmoid())
    for model in (logit, probability):
        fit(model, None, {"max_epochs": 6, "limit_val_batches": 0}, optimizer={"lr": 0.1})
    images, labels = dark_and_bright(20)
    assert same_weights(logit, probability)
    assert torch.equal(probability(images).round().squeeze(1).long(), labels)
    assert (card_of(logit).outputs, card_of(probability).outputs) == ("logits", "probabilities")


IMAGES, LABELS = dark_and_bright()


@pytest.mark.parametrize(
    ("model", "data", "settings", "cause"),
    [
        (Net(), ((IMAGES - 0.5) / 0.2, LABELS), {}, "wrap"),
        (Net(3), (torch.rand(40, 8, 8, 3), LABELS), {}, "permute"),
        (Net(), (IMAGES, LABELS + 1), {}, "labels run up to 2, but .* has 2 outputs"),
        (Net(), (IMAGES[:0], LABELS[:0]), {}, "empty|no images"),
        (Net(3), None, {}, r"shape \(1, 6, 9\)"),
        (Net().requires_grad_(False), None, {}, "nothing to train"),
        (Net(), None, {"threat": Patch(side=7)}, "does not fit"),
        (Net(), None, {"threat": Linf(0.1, mask=torch.ones(40, 1, 6, 9))}, r"need \(6, 9\)$"),
        (Net, None, {}, "must be a torch.nn.Module"),
        (Net(), None, {"reit": True}, "timm's ViT, DeiT, Swin or MobileViT"),
        (Net(), None, {"ard_prm": True}, "timm's ViT, DeiT, Swin or MobileViT"),
        (Net(), None, {"modifiers": [Unfreeze()]}, "layer groups of a timm model"),
        (Net(), None, {"modifiers": [Ema]}, "callbacks such as Ema"),
        (Net(), None, {"optimiser": {"lr": 1}}, "robustvit.fit: unknown key optimiser: did you mean optimizer"),
        (Net(), None, {"objective": PGD(eps=0.1), "threat": Linf(0.2)}, "give one"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(model, data, settings, cause):
    with pytest.raises(InputError, match=cause):
        fit(model, data, **settings)
    assert not Path("runs").exists()
    assert isinstance(model, type) or not card_of(model).seen
