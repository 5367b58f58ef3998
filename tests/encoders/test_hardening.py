import copy
import shutil
from pathlib import Path

import pytest
import torch
from lightning import Callback
from timm.models._hub import save_for_hf
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import robustvit
from robustvit import InputError, Linf
from robustvit.commands import main
from robustvit.evaluation.choices import DataChoice, ModelChoice
from robustvit.evaluation.opened_model import open_model
from robustvit.export.formats import to_onnx
from robustvit.export.graph import Graph
from robustvit.models.checkpoint import read_checkpoint
from robustvit.models.sources.base import folder_in
from robustvit.results.store import read_report
from robustvit.strategies import FARE, PGD, HeadFirst, TeCoA
from tests import tiny
from tests.encoders import libraries

CLASSES = ["hat", "shoes"]
FLAGS = ["--trainer.max_epochs=1", "--data.batch_size=8", "--objective.steps=2", "--optimizer.lr=1e-2"]
FLAGS += ["--trainer.accelerator=cpu", "--trainer.precision=32-true", "--wandb.mode=disabled"]


def fit(model, data, out, objective=None, /, epochs=1, **more):
    trainer = {"max_epochs": epochs, "accelerator": "cpu", "precision": "32-true", "log_every_n_steps": 1}
    settings = {"batch_size": 8, "trainer": trainer, "wandb": {"mode": "disabled"}} | more
    return robustvit.fit(model, data, objective=objective or FARE(steps=2), out=out, **settings)


def small_encoder():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 16), nn.Tanh(), nn.Linear(16, 6))


def test_fares_attack_and_loss_reach_the_closed_form_on_a_linear_encoder():
    encoder, images = nn.Sequential(nn.Flatten(), nn.Linear(48, 1)), 0.25 + torch.rand(5, 3, 4, 4) / 2
    objective, targets = FARE(threat=Linf(0.1)), encoder(images).detach()
    attacked = objective.perturb(encoder, images, targets)
    expected = (0.1 * encoder[1].weight.abs().sum()) ** 2
    torch.testing.assert_close(objective.loss(encoder, images, attacked, targets), expected)


def test_fare_pulls_towards_the_first_weights_and_keeps_the_epoch_of_least_distance(tmp_path):
    class Spoil(Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 5:
                module.classifier.backbone[3].bias.data += 1

    encoder, images, held_out = small_encoder(), torch.rand(40, 3, 4, 4), torch.rand(8, 3, 4, 4)
    settings = {"threat": Linf(0.2), "optimizer": {"lr": 3e-3}, "validation": held_out, "modifiers": [Spoil()]}
    run = fit(encoder, images, tmp_path, epochs=6, **settings)
    attacked, clean = (tiny.metrics(tmp_path, f"val/{name}_distance") for name in ("robust", "clean"))
    best = attacked.index(min(attacked))
    assert 0 < best < 5
    assert read_checkpoint(tmp_path / "best.ckpt").step == 5 * (best + 1)
    moved = (run.model(held_out) - small_encoder()(held_out)).square().sum(1).mean()
    assert clean[best] == pytest.approx(moved.item(), rel=1e-4)


def test_unlabelled_images_in_any_form_train_alike_and_labels_change_nothing(tmp_path):
    images, held_out = torch.rand(16, 3, 4, 4), torch.rand(4, 3, 4, 4)
    forms = [images, images.numpy(), (images, torch.arange(16)), TensorDataset(images), list(images)]
    forms += [[{"pixel_values": image} for image in images], DataLoader(list(images), 8, collate_fn=torch.stack)]
    runs = [fit(small_encoder(), form, tmp_path / str(at), validation=held_out) for at, form in enumerate(forms)]
    assert all(torch.equal(run.model[1].weight, runs[0].model[1].weight) for run in runs)
    assert not torch.equal(runs[0].model[1].weight, small_encoder()[1].weight)
    assert read_checkpoint(tmp_path / "0/best.ckpt").config["optimizer"]["lr"] == 1e-5


def test_a_resumed_run_keeps_its_first_encoder_as_the_target(tmp_path):
    images, settings = torch.rand(20, 3, 4, 4), {"optimizer": {"lr": 1e-2}, "schedule": {"name": "constant"}}
    whole = fit(small_encoder(), images, tmp_path / "whole", epochs=2, **settings)
    half = fit(small_encoder(), images, tmp_path / "halves", **settings)
    fit(half.model, images, half.folder, epochs=2, ckpt_path="last", **settings)
    torch.testing.assert_close(*(tiny.weights(run.folder / "last.ckpt") for run in (whole, half)), rtol=0, atol=0)


def test_fare_leaves_a_classifier_its_head_and_its_classes(tmp_path, photos):
    model = tiny.classifier()
    before = copy.deepcopy(model)
    run = fit(model, photos, tmp_path, data={"size": 16})
    assert run.model.card.classes == before.card.classes
    assert torch.equal(model.backbone.head.weight, before.backbone.head.weight)
    assert not torch.equal(model.backbone.norm.weight, before.backbone.norm.weight)
    with pytest.raises(InputError, match="head_first needs labels"):
        fit(model, photos, tmp_path / "other", modifiers=[HeadFirst()], data={"size": 16})


def test_a_folder_of_loose_images_trains_on_all_but_its_test_part(tmp_path, photos):
    for file in photos.glob("*/*/*"):
        part = tmp_path / "loose" / file.parts[-3].replace("train", "")
        part.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, part / f"{file.parent.name}{file.name}")
    model = fit(tiny.classifier(classes=2), tmp_path / "loose", tmp_path / "run", data={"size": 16}).model
    model = robustvit.wrap(model, classes=CLASSES)
    assert robustvit.evaluate(model, photos / "test", suite="quick").samples == 8
    with pytest.raises(InputError, match="all 24 of these images"):
        robustvit.evaluate(model, photos / "train", suite="quick")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["open_clip", "siglip", "clip", "dino", "vit"])
def test_a_hardened_encoder_goes_back_to_its_library_whole(published, photos, tmp_path, kind):
    name, run, files = published[kind], tmp_path / "run", sorted(photos.glob("test/*/*"))
    main(
        [
            "fit",
            f"--model.name={name}",
            "--objective=fare",
            "--data.name=folder",
            f"--data.root={photos}",
            f"--out={run}",
            *FLAGS,
        ]
    )
    main(["export", f"--checkpoint={run}", "--format=library", f"--out={tmp_path / 'back'}"])
    model, back = robustvit.load(run), f"{name.rpartition(':')[0]}:{tmp_path / 'back'}"
    shown, theirs = libraries.shown_to(model, files), libraries.embeddings(back, files)
    change = (theirs - libraries.embeddings(name, files)).abs().max()
    assert (model.features(shown) - theirs).abs().max() < change / 20
    if model.card.classes:
        logits = libraries.zero_shot_logits(back, files, ["a photo of a hat", "a photo of a shoes"])
        torch.testing.assert_close(model(shown), logits, rtol=0, atol=0.03 * logits.std(0).min())
    # The folder remembers what the run has seen.
    with pytest.raises(InputError, match="all 24 of these images"):
        robustvit.evaluate(robustvit.probe(back, photos / "test"), photos / "train", suite="quick")


@pytest.mark.slow
def test_a_probe_on_a_timm_encoder_is_hardened_stored_and_exported(tmp_path, photos):
    network = tiny.classifier().backbone
    arguments = tiny.classifier().spec.arguments
    save_for_hf(network, tmp_path / "timm", model_args=arguments, safe_serialization=True)
    model = robustvit.probe(f"local-dir:{tmp_path / 'timm'}", photos / "test", head="neighbours", k=3)
    run, images = fit(model, photos / "train", tmp_path / "run", optimizer={"lr": 1e-2}), torch.rand(3, 3, 16, 16)
    torch.testing.assert_close(robustvit.load(run.folder)(images), model(images))
    main(["export", f"--checkpoint={run.folder}", "--format=library", f"--out={tmp_path / 'back'}"])
    torch.testing.assert_close(
        robustvit.load(f"local-dir:{tmp_path / 'back'}").features(images), model.features(images)
    )


@pytest.mark.slow
def test_tecoa_is_pgd_on_the_zero_shot_logits_and_moves_no_text(published, photos, tmp_path):
    def trained(objective):
        model = robustvit.zero_shot(published["open_clip"], CLASSES[::-1])
        return fit(model, photos, tmp_path / type(objective).__name__, objective, optimizer={"lr": 1e-2}).model

    tecoa, plain = trained(TeCoA(steps=2)), trained(PGD(steps=2, threat=Linf(2 / 255)))
    torch.testing.assert_close(tecoa.state_dict(), plain.state_dict(), rtol=0, atol=0)
    fresh = robustvit.zero_shot(published["open_clip"], CLASSES[::-1])
    assert torch.equal(tecoa.backbone.head.weight, fresh.backbone.head.weight)
    assert not torch.equal(tecoa.backbone.encoder.proj, fresh.backbone.encoder.proj)
    assert (tecoa.card.preprocess, tecoa.card.classes) == (fresh.card.preprocess, ("shoes", "hat"))


@pytest.mark.slow
def test_labels_that_no_head_stands_for_are_refused_before_training(published, photos, tmp_path):
    other = robustvit.zero_shot(published["clip"], ["hat", "top"])
    for model, objective, more, cause in [
        (other, TeCoA(), {}, "classes are hat, top, and the data's hat, shoes"),
        (tiny.classifier(), TeCoA(), {"data": {"size": 16}}, "needs a zero-shot model"),
        (published["dino"], TeCoA(), {}, "no head to train with labels"),
        (published["open_clip"], PGD(), {}, "fare or tecoa"),
        (published["clip"], PGD(), {"model": {"classes": CLASSES}}, "are for fare and tecoa"),
        (published["clip"], FARE(), {"model": {"pretrained": False}}, "cannot be false"),
    ]:
        with pytest.raises(InputError, match=cause):
            fit(model, photos, tmp_path / "run", objective, **more)
        assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_run_is_measured_on_other_classes_under_the_threat_of_its_original(published, photos, tmp_path, capsys):
    name, run = published["open_clip"], tmp_path / "run"
    main(
        [
            "fit",
            f"--model.name={name}",
            "--objective=fare",
            "--data.name=folder",
            f"--data.root={photos}/train/hat",
            f"--out={run}",
            *FLAGS,
        ]
    )
    main(["fit", f"--out={run}", "--ckpt_path=last", "--trainer.max_epochs=2"])
    assert read_checkpoint(run / "last.ckpt").step == 4
    with pytest.raises(SystemExit):
        main(["evaluate", f"--checkpoint={run}"])
    assert f"--model.name {name} --model.pretrained RUN" in capsys.readouterr().err

    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    flags = [f"--model.name={name}", f"--model.classes=[{','.join(words)}]", "--data.name=digits", "--samples=10"]
    for out, more in {"before": [], "after": [f"--model.pretrained={run}"]}.items():
        main(["evaluate", *flags, *more, "--suite=quick", "--eps=1/255", f"--out={tmp_path / out}"])
    before, after = (read_report(tmp_path / out) for out in ("before", "after"))
    assert before.threat == after.threat == Linf(1 / 255, resolution=8)
    assert before.source["weights_sha256"] != after.source["weights_sha256"]
    main(["report", str(tmp_path)])
    assert "distance of the embeddings" in Path(tmp_path, "report.html").read_text()

    images, again = torch.rand(2, 3, 16, 16), robustvit.zero_shot(name, CLASSES, weights=run)
    cosines = F.cosine_similarity(again.features(images), robustvit.load(run)(images))
    torch.testing.assert_close(cosines, torch.ones(2))
    with pytest.raises(InputError, match="must be a run that hardened it"):
        robustvit.zero_shot(published["clip"], CLASSES, weights=run)


@pytest.mark.slow
def test_an_encoder_with_no_head_gives_no_answers_but_exports_its_embeddings(published, photos, tmp_path, capsys):
    run = fit(published["dino"], photos, tmp_path / "run")
    with pytest.raises(InputError, match="encoder with no head"):
        robustvit.evaluate(run.model, *tiny.batch())
    for words, cause in {
        f"predict --checkpoint={run.folder} {photos}/test/hat/0.png": "encoder with no head",
        f"evaluate --model.name={published['dino']} --model.pretrained={run.folder} --data.name=digits": "no head",
        f"export --checkpoint={run.folder} --format=app --out={tmp_path}/app": "encoder with no head",
        f"fit --model.name={published['dino']} --model.pretrained={run.folder}": "only fare and tecoa start from",
    }.items():
        with pytest.raises(SystemExit):
            main(words.split())
        assert cause in capsys.readouterr().err
    main(["export", f"--checkpoint={run.folder}", f"--out={tmp_path / 'dino.pt2'}"])
    images = tiny.batch()[0]
    torch.testing.assert_close(torch.export.load(tmp_path / "dino.pt2").module()(images)["logits"], run.model(images))


@pytest.mark.slow
@pytest.mark.parametrize("head", ["zero_shot", "linear"])
def test_a_run_given_as_weights_keeps_its_prompts_or_its_probe(published, photos, tmp_path, monkeypatch, head):
    monkeypatch.chdir(folder_in(published["clip"]).parent)
    model = (
        robustvit.probe("hf:clip", photos) if head == "linear" else robustvit.zero_shot("hf:clip", CLASSES, "top {}")
    )
    run, images = fit(model, photos, tmp_path / "run", validation=tiny.batch()[0], data={"size": 16}), tiny.batch()[0]
    monkeypatch.chdir(tmp_path)
    opened = open_model(None, ModelChoice(published["clip"], "run"), {}, DataChoice())
    torch.testing.assert_close(opened.model(images), run.model(images))
    main(["export", "--checkpoint=run", "--format=library", "--out=back"])


@pytest.mark.slow
def test_numbered_classes_take_their_words_in_order_and_fare_needs_none(published, tmp_path):
    name, few = published["open_clip"], {"train_images": 8, "validation_images": 2}
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    with pytest.raises(InputError, match="'0' has none"):
        fit(name, "digits", tmp_path / "refused", TeCoA(steps=2), data=few)
    assert fit(
        name, "digits", tmp_path / "tecoa", TeCoA(steps=2), data=few, model={"classes": words}
    ).model.card.classes == tuple(words)
    assert fit(name, "digits", tmp_path / "fare", data=few).model.spec.head_kind == "none"


@pytest.mark.slow
def test_neighbours_on_ones_own_encoder_are_hardened_by_fare_alone_and_load_and_export(tmp_path):
    images, labels = tiny.batch(20, size=4)
    model = robustvit.probe(small_encoder(), (images, labels), head="neighbours", k=3)
    with pytest.raises(InputError, match="leave the gallery's embeddings behind"):
        fit(model, tiny.batch(20, size=4), tmp_path / "refused", PGD())
    run = fit(model, torch.rand(20, 3, 4, 4), tmp_path / "run", optimizer={"lr": 1e-2})
    again = robustvit.load(run.folder, model=small_encoder())
    assert torch.equal(again(images), model(images))
    torch.testing.assert_close(to_onnx(Graph(again, False))(images), model(images), rtol=0, atol=1e-3)


def test_an_encoder_that_ends_in_a_sigmoid_is_held_to_what_it_returns(tmp_path):
    encoder, held_out = small_encoder().append(nn.Sigmoid()), torch.rand(4, 3, 4, 4)
    before = encoder(held_out)
    fit(encoder, torch.rand(16, 3, 4, 4), tmp_path, validation=held_out, optimizer={"lr": 1e-2})
    moved = (encoder(held_out) - before).square().sum(1).mean().item()
    assert tiny.metrics(tmp_path, "val/clean_distance") == [pytest.approx(moved, rel=1e-3)]
