"""The jobs behind the published cells, against a separate reading of what the papers' labels mean."""

import re
from collections import Counter
from pathlib import Path

import pytest

from robustvit.data.splits import open_dataset
from robustvit.models.build import new_classifier
from robustvit.reproduction.evaluation_job import Evaluation
from robustvit.reproduction.jobs import Training, trainings_first
from robustvit.reproduction.paper_jobs import ParameterCount
from robustvit.reproduction.table_files import table_names
from robustvit.strategies import PGD
from tests.reproduction.planned import plan

NAMES = table_names(["reit", "lightweight"])
PUBLISHED = {f"reit-table{number}": count for number, count in {1: 672, 2: 110, 3: 24, 4: 36, 5: 80}.items()} | {
    f"lightweight-table{number}": count
    for number, count in {2: 6, 3: 18, 4: 36, 5: 20, 7: 12, 8: 9, 9: 18, 10: 18}.items()
}
TIMM = {"vit": "vit_{}_patch16_224", "deit": "deit_{}_patch16_224", "swin": "swin_{}_patch4_window7_224"}
ATTACKS = {
    "Clean": ("none", 1),
    "FGSM": ("fgsm", 1),
    "MI-FGSM": ("mifgsm", 5),
    "PGD-10": ("pgd", 10),
    "PGD-20": ("pgd", 20),
    "PGD-100": ("pgd", 100),
    "DeepFool": ("deepfool", 50),
    "CW": ("cw", 1000),
    "AutoAttack": ("autoattack", 10),
    "PGD": ("pgd", 20),
    "MIM": ("mifgsm", 20),
}


_resolved = {}


def jobs_of(rows):
    return trainings_first(job for cells in rows.values() for cell in cells.values() for job in cell.jobs)


def resolved(training):
    """The config as `fit` reads it, with every default."""
    if training.folder not in _resolved:
        _resolved[training.folder] = training.config().resolved
    return _resolved[training.folder]


def timm_name(label):
    family, size = label.split("_")
    return TIMM[family].format({"t": "tiny", "s": "small", "b": "base"}[size]) if family in TIMM else label


def attack_of(job, read):
    found = {each.name: (each.attack, each.steps) for each in job.read_suite().attacks}
    return ("none", 1) if read == "clean" else found[read.removesuffix(" deviation")]


def check_reit(data, model, method, column, job, read):
    config = resolved(job.after)
    objective, eps = config["objective"], (4 if data == "imagenet" else 8) / 255
    assert objective["class_path"] == method.partition("+")[0]
    assert objective["eps"] == eps
    assert job.options["eps"] == f"{eps * 255:.0f}/255"
    assert objective.get("steps") == ((5 if data == "imagenet" else 10) if method[:3] in ("pgd", "tra") else None)
    assert not objective.get("random_start")
    assert bool(config["ard_prm"]) == ("ard_prm" in method)
    intensity = float(method.partition("s=")[2] or 0.1) if "+reit" in method else None
    assert (config["reit"] and config["reit"]["intensity"]) == intensity
    switches = {"pair": {"pair": False}, "normalisation": {"normalise": False}, "iteration": {"search_steps": 1}}
    assert job.options["reit"] == switches.get(method.partition(" no ")[2], {})
    assert job.options["repeats"] == int(method.split()[1] if "run" in method else 1)

    sizes = ((2, 4) if "swin" in model else (4, None)) if "cifar" in data else (None, None)
    assert (config["model"]["patch_size"], config["model"]["window_size"]) == sizes
    recipe = config["optimizer"]["lr"], config["trainer"]["max_epochs"], config["clip"]["max_norm"]
    assert recipe == ((0.01, 10, 1) if data == "imagenet" else (0.1, 40, 1))
    assert attack_of(job, read) == ATTACKS[column.split()[0]]
    assert read.endswith("deviation") == column.endswith("deviation")


def check_lightweight(table, data, model, method, column, job, read):
    if table == 3:
        assert job.suite["images"] == "corruptions"
        assert read.split()[1] == {"Clean error": "clean", "mCE": "error", "Difference": "difference"}[column]
        assert resolved(job.after)["objective"]["class_path"] == "nat"
        return
    assert job.options["eps"] == ("2/255" if "2/255" in column else "8/255")
    assert job.suite.get("correct_only", False) == (table == 4)
    if data == "imagenet":
        assert (job.after, attack_of(job, read)) == (None, ATTACKS[column])
        return

    config, kind = resolved(job.after), method.split()[0]
    if table == 5 or method == "adversarial":
        kind = {"FGSM": "fgsm", "PGD-10": "pgd"}.get(column.split()[0], "nat")
    steps = int(number[0]) if (number := re.search(r"\d+", method)) else 3 if kind == "smart_plus" else 10
    objective = config["objective"]
    assert (objective["class_path"], objective.get("steps", steps)) == (kind, steps)
    assert objective["eps"] == (2 if kind == "smart_plus" else 8) / 255
    assert objective.get("step", "printed") == "printed"
    assert config["optimizer"]["name"] == ("adam" if kind == "smart_plus" else "sgd")
    assert config["data"]["size"] == 256

    parts = "gc+gu+dlr"
    if kind in ("fgsm", "pgd"):
        parts = method if table == 5 else "gc+gu+dlr" if model == "mobilevit_s" else "gc+gu"
    switches = bool(config["clip"]), bool(config["unfreeze"]), config["schedule"]["name"] == "cosine"
    assert switches == ("gc" in parts, "gu" in parts, "dlr" in parts)
    own_attack = ("fgsm", 1) if kind == "fgsm" else ("pgd", steps if table == 7 else 10)
    assert attack_of(job, read) == ATTACKS.get(column.split()[0], own_attack)


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_published_cell_has_the_job_that_its_labels_name(name):
    checked = 0
    for (data, model, method), cells in plan(name).items():
        for column, cell in cells.items():
            if cell.published is None:
                continue
            checked += 1
            methods = [method, *(["nat"] if "gain" in column else ["pgd"] if "Gain" in column else [])]
            for label, job, read in zip(methods, cell.jobs, cell.read, strict=True):
                assert job.model.partition(".")[0] == timm_name(model)
                if isinstance(job, ParameterCount):
                    continue
                assert (job.datasets[0].name, job.options["samples"]) == (data, None)
                if job.after:
                    config = resolved(job.after)
                    found = config["data"]["name"], config["model"]["name"], config["model"]["pretrained"]
                    assert found == (data, job.model, True)
                if name.startswith("reit"):
                    check_reit(data, model, label, column, job, read)
                else:
                    check_lightweight(int(name.partition("table")[2]), data, model, label, column, job, read)
    assert checked == PUBLISHED[name]


def test_those_are_all_the_published_cells():
    assert sum(PUBLISHED.values()) == 1059
    figures = {f"lightweight-figure{number}" for number in (5, 7, 10, 12, 13)}
    assert set(NAMES) - set(PUBLISHED) == {"lightweight-table6", *figures}


def test_each_attacked_row_is_also_measured_adaptively():
    for name in PUBLISHED.keys() - {"lightweight-table2", "lightweight-table3"}:
        for cells in plan(name).values():
            adaptive = [cell.jobs[0] for column, cell in cells.items() if column.startswith("adaptive")]
            robust = [cell.jobs[0] for column, cell in cells.items() if column not in ("Clean", "Without training")]
            assert {job.suite["name"] for job in adaptive} == {"adaptive"}

            def subjects(jobs):
                return {(job.folder.parent, job.options["eps"], str(job.options["reit"])) for job in jobs}

            assert subjects(adaptive) == subjects(robust)


def test_tables_share_their_jobs():
    def new_in(name, *earlier):
        known = {job.folder for other in earlier for job in jobs_of(plan(other))}
        return Counter(type(job) for job in jobs_of(plan(name)) if job.folder not in known)

    assert new_in("reit-table1") == {Training: 96, Evaluation: 192}
    assert new_in("reit-table3", "reit-table1") == {Training: 2, Evaluation: 4}
    assert new_in("reit-table4", "reit-table1") == {Training: 4, Evaluation: 14}
    assert new_in("reit-table5", "reit-table1") == {Evaluation: 4}
    assert new_in("lightweight-figure10", "lightweight-table8") == {Training: 1}
    for name in ("lightweight-table9", "lightweight-figure5", "lightweight-figure7", "lightweight-figure13"):
        assert not new_in(name, "lightweight-table5")[Training]


def test_the_sign_rows_differ_in_their_step_alone():
    rows = plan("lightweight-table8")
    printed, sign = (
        resolved(rows["cifar10", "mobilevit_xs", method]["Clean"].jobs[0].after)
        for method in ("smart_plus T=10", "smart_plus T=10 sign")
    )
    assert sign == printed | {"objective": printed["objective"] | {"step": "sign"}} != printed


def test_pocket_keeps_the_cells_and_its_models_are_small():
    models = {}
    for name in ("reit-table2", "reit-table3", "lightweight-table4"):
        paper, pocket = plan(name), plan(name, "pocket")
        assert {labels: list(cells) for labels, cells in paper.items()} == {k: list(v) for k, v in pocket.items()}
        models |= {labels[1]: cells["adaptive"].jobs[0].after for labels, cells in pocket.items()}
    for label, training in models.items():
        config = training.config()
        size = sum(weight.numel() for weight in new_classifier(config.model, ("a", "b"), 32).parameters())
        assert size < (6e6 if "mobilevit" in label else 1e6)
        if "mobilevit" in label:
            assert resolved(training.after)["objective"]["class_path"] == "nat"
            assert Path(config.model.pretrained).parent == training.after.folder.absolute()
            # Otherwise the start would have trained on images that choose the checkpoint.
            assert resolved(training.after)["data"] == config.resolved["data"]


def test_the_shipped_tables_keep_their_balanced_samples():
    evaluations = [job for name in ("first-rows", "study-deit") for job in jobs_of(plan(name)) if job.after]
    assert {job.as_printed for job in evaluations if isinstance(job, Evaluation)} == {True}


@pytest.mark.parametrize("name", ["reit-table3", "lightweight-table8"])
def test_the_papers_trainings_crop_and_mirror(name):
    data = jobs_of(plan(name, "smoke"))[0].config().data
    assert (data.augment, open_dataset(data).flip) == (True, True)


def test_stand_ins_and_real_images_never_share_a_folder():
    def folders(root):
        return {job.folder for job in jobs_of(plan("reit-table3", "smoke", root))}

    assert folders("here") == folders("there")
    assert not folders("here") & folders(None)


@pytest.mark.parametrize("scale", ["paper", "pocket"])
def test_the_lightweight_studys_rows_differ_in_one_thing_each(scale):
    rows = plan("study-lightweight", scale)
    configs = {labels[2]: resolved(cells["adaptive"].jobs[0].after) for labels, cells in rows.items()}
    changed = {name: {key for key in each if each[key] != configs["pgd"][key]} for name, each in configs.items()}
    assert [changed[f"pgd no {part}"] for part in ("GC", "GU", "DLR")] == [{"clip"}, {"unfreeze"}, {"schedule"}]
    assert changed["smart_plus"] == {"objective", "optimizer"}
    assert [configs[name]["objective"]["step"] for name in ("smart_plus", "smart_plus sign")] == ["printed", "sign"]
    assert configs["smart_plus long sign"]["objective"] == configs["smart_plus sign"]["objective"] | {
        "step_size": pytest.approx(PGD(steps=3).stride)
    }
    assert {(each["objective"]["eps"], each["objective"]["steps"]) for each in configs.values()} == {(8 / 255, 3)}
