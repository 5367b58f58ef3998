"""Only like is ranked with like, and the page says which model is best."""

import re

import numpy as np
import pytest
from PIL import Image

from robustvit.data.eval_sets import open_test_set
from robustvit.data.spec import DataSpec
from robustvit.reporting.overview import accuracy_tables, eps_charts
from robustvit.reporting.page import write_page
from robustvit.reporting.survey import survey
from robustvit.reporting.verdicts import rankings
from robustvit.results.comparison import differences, read_result
from robustvit.threats import L1, L2, Linf, Patch, Union
from tests.reporting import stored

THREATS = [
    Linf(4 / 255),
    Linf(16 / 255, mask=np.eye(8)),
    Linf(32 / 255, mask=1 - np.eye(8)),
    Linf(8 / 255, resolution=224),
    L2(0.5),
    L1(12),
    Patch(5),
    Union(Linf(4 / 255), L2(0.5)),
    Union(Linf(4 / 255), L1(12), eps=2),
    Union(Linf(2 / 255), L2(0.25), eps=0.5),
]
ONE_CLASS = {"samples": 360, "clean_accuracy": 0.9, "clean_interval": [0, 1], "broken_into": {}}
BY_CLASS = {
    "class_names": ["cat"],
    "per_class": {"cat": ONE_CLASS | {"robust_accuracy": 0.5, "robust_interval": [0, 1]}},
}


def ranked(folder):
    return [[group.name for group in each.ranked] for each in rankings(survey(folder).evaluations.values())]


def with_picture(place):
    Image.new("RGB", (4, 4)).save(place / "examples.png")
    return place


def test_each_threat_is_ranked_drawn_explained_and_shown_by_itself(tmp_path, text_of):
    for number, threat in enumerate(THREATS):
        with_picture(stored.model(tmp_path / str(number), "old", 0.5, threat=threat.plain(), **BY_CLASS))
    assert ranked(tmp_path) == [["old"]] * len(THREATS)
    assert list(eps_charts(survey(tmp_path).evaluations.values())) == []
    for section in ("verdict", "accuracy", "classes", "examples"):
        text = text_of(tmp_path, section)
        assert [str(threat) for threat in THREATS[:8] if str(threat) not in text] == []
    sentences = ["change by up to 4/255", "where the mask is white", "length of 0.5", "add up to 12", "5 x 5 pixels"]
    text = text_of(tmp_path, "verdict")
    assert [each for each in [*sentences, "picks whichever works"] if each not in text] == []


def test_a_curve_joins_the_same_threat_at_another_eps_and_a_union_in_any_order(tmp_path):
    threats = {
        "masked": (Linf(16 / 255, mask=np.eye(8)), 0.8),
        "masked more": (Linf(32 / 255, mask=np.eye(8)), 0.7),
        "plain": (Linf(4 / 255), 0.5),
        "union": (Union(Linf(4 / 255), L2(0.5)), 0.4),
        "union doubled": (Union(L2(0.5), Linf(4 / 255), eps=2), 0.2),
    }
    for name, (threat, robust) in threats.items():
        stored.model(tmp_path / name, "old", robust, threat=threat.plain())
    masked, union = eps_charts(survey(tmp_path).evaluations.values())
    assert (masked.series["old"], union.series["old"]) == ([(0, 90), (16, 80), (32, 70)], [(0, 90), (1, 40), (2, 20)])
    assert masked.title.startswith("L-inf within mask")
    assert union.title.startswith("multiples of L-inf 4/255 or L2 0.5")
    stored.model(tmp_path / "z", "new", 0.6, threat=Union(L2(0.5), Linf(4 / 255)).plain())
    assert ["new", "old"] in ranked(tmp_path)
    assert all(len(table.blocks()) == 1 for table in accuracy_tables(survey(tmp_path).evaluations.values()))


@pytest.mark.parametrize(
    "unlike",
    [{"eps": 4 / 255}, {"samples": 100}, {"suite": "reit"}, {"suite_version": 2}, {"source": {"images_sha256": "1"}}],
    ids=str,
)
def test_figures_under_other_conditions_are_not_ranked_together(tmp_path, unlike):
    stored.model(tmp_path / "a", "old", 0.4)
    stored.model(tmp_path / "b", "new", 0.6)
    stored.model(tmp_path / "c", "other", 0.8, **unlike)
    assert ranked(tmp_path) == [["new", "old"], ["other"]]


@pytest.mark.parametrize(
    ("standing", "headline", "claim"),
    [(range(192), "new is best.", "is real"), (range(100, 292), "no clear winner", "may be chance")],
)
def test_the_verdict_pairs_the_images_as_compare_does(tmp_path, text_of, standing, headline, claim):
    """The two models have the same figures in both cases, and their intervals overlap."""
    old = stored.with_rows(stored.model(tmp_path / "old", "old", 0.5, suite="adaptive"), range(180))
    new = stored.with_rows(stored.model(tmp_path / "new", "new", 192 / 360, suite="adaptive"), standing)
    low, high = differences(read_result(old), read_result(new))["robust"].interval
    text = text_of(tmp_path)
    assert text.index(headline) < text.index("Figures are in per cent")
    assert f"{claim}: 3.3 points, with a 95% interval of {100 * low:+.1f} to {100 * high:+.1f}" in text


def test_a_lead_that_the_seeds_do_not_share_is_not_real(tmp_path, text_of):
    for method, accuracies in {"pgd": [0.4, 0.4, 0.4], "trades": [0.75, 0.4, 0.35]}.items():
        for seed, robust in enumerate(accuracies):
            name = f"{method}{seed}"
            run = stored.run(tmp_path / name, name, seed_everything=seed, objective={"class_path": method})
            stored.with_rows(
                stored.evaluation(run / "a", f"{name}/best.ckpt", name, robust), range(round(360 * robust))
            )
    text = text_of(tmp_path, "verdict")
    assert "no clear winner. trades0 and 2 other seeds keeps 50.0%" in text
    assert "may be chance: 10.0 points" in text


def test_with_a_target_all_seeds_count_and_the_figure_is_named(tmp_path, text_of):
    for seed, share in enumerate([0.2, 0.6]):
        run = stored.run(tmp_path / f"s{seed}", f"s{seed}", seed_everything=seed)
        stored.evaluation(run / "a", f"s{seed}/best.ckpt", f"s{seed}", 0.9, target=1, right_and_standing=share)
    assert re.search("keeps 40.0%.*Its share of images that are right and withstand", text_of(tmp_path, "verdict"))


def test_the_best_suite_decides_and_a_weaker_one_is_doubted(tmp_path, text_of):
    for name, suite, robust in [
        ("a", "quick", 0.8),
        ("b", "quick", 0.5),
        ("a", "adaptive", 0.1),
        ("b", "adaptive", 0.4),
    ]:
        stored.model(tmp_path / f"{name}-{suite}", name, robust, suite=suite, majority_accuracy=0.38)
    assert ranked(tmp_path) == [["b", "a"]]
    assert "majority class, which keeps 38.0%. b keeps 40.0%" in text_of(tmp_path, "verdict")
    assert "is best" not in text_of(tmp_path, "verdict")
    stored.model(tmp_path / "c", "c", 0.3)
    assert ranked(tmp_path) == [["b", "a"], ["a", "b", "c"]]
    assert re.search("Suite quick can overrate.*Suite adaptive left a only 10.0%", text_of(tmp_path, "verdict"))


def test_an_inconclusive_result_has_no_figure_and_is_never_ranked_drawn_or_averaged(tmp_path, text_of):
    for seed, robust in enumerate([0.4, 0.5, None]):
        run = stored.run(tmp_path / f"s{seed}", f"s{seed}", seed_everything=seed)
        if robust:
            stored.evaluation(run / "a", f"s{seed}/best.ckpt", f"s{seed}", robust)
        else:
            origin = {"checkpoint": "s2/best.ckpt", "model": stored.MODEL}
            with_picture(stored.inconclusive(run / "a", "s2", source=origin))
            stored.inconclusive(run / "b", "s2", source=origin, eps=4 / 255)
    evaluations = survey(tmp_path).evaluations.values()
    assert ranked(tmp_path) == [["s0 and 1 other seed"], []]
    assert list(eps_charts(evaluations)) == []
    assert [table.charts for table in accuracy_tables(evaluations, rankings(evaluations))] == [[], []]
    text = text_of(tmp_path)
    said = ["keeps 45.0%", "s2 is inconclusive, and is not ranked. No gradient. Give the source.", "Tried: margin"]
    assert [each for each in [*said, "No figure: no sound attack"] if each not in text] == []
    assert not re.search(r"87\.[67]|Attacked examples", text)
    assert re.search(r"s2 90.00 \[.*?\] inconclusive", text_of(tmp_path, "accuracy"))


def test_the_curve_and_the_median_distance_are_explained(tmp_path, text_of):
    found = {"least_change": {"median": 0.0352, "not_found": 2}, "curve": {"2/255": 0.8}}
    stored.model(tmp_path / "a", "old", 0.5, suite="distance", **found)
    text = text_of(tmp_path, "eps")
    said = [
        "A curve starts at the clean accuracy",
        "Half of the images",
        "old , in L-inf at 8 px: 0.0352",
        "found for 2",
    ]
    assert [each for each in said if each not in text] == []


def test_a_random_models_figure_above_that_of_its_only_attack_is_explained(tmp_path, text_of):
    details = {"PGD-10": {"samples": 360, "interval": [0, 1], "repeats": [0.48]}}
    stored.model(tmp_path / "a", "old", 0.5, attacks={"PGD-10": 0.48}, attack_details=details)
    assert re.search(r"Robust accuracy 50.00 \S+ \S+ above the figure of PGD-10 by chance", text_of(tmp_path))


def test_notes_name_their_threat_and_the_sample_is_told(tmp_path, text_of):
    notes = {"warnings": ["Odd."], "assumptions": ["The classes are in order."], "left_out": 40, "sampling": "balanced"}
    stored.model(tmp_path / "a", "old", 0.5, threat=L1(12).plain(), **notes)
    text = text_of(tmp_path, "warnings")
    assert all(each in text for each in ("Warning: Odd.", "Assumed: The classes", "40 of the images were left out"))
    assert text.count("old: L1 12.0 at native size, suite quick") == 3
    assert all("360 images, balanced sample" in text_of(tmp_path, each) for each in ("verdict", "accuracy", "commands"))


@pytest.mark.parametrize(
    ("data", "root", "is_shown"),
    [
        ("digits", None, True),
        ("CIFAR-10", "/data", True),
        ("imagenette", None, True),
        ("imagenet", "/mine", False),
        ("folder", "/mine", False),
        ("given", None, False),
    ],
)
def test_a_users_own_images_go_into_the_page_only_on_request(tmp_path, data, root, is_shown):
    with_picture(stored.model(tmp_path / "a", "old", 0.5, source={"data": data, "root": root}, eps=1 / 255))
    page = write_page(tmp_path).read_text()
    assert ("image/webp" in page, "--own_images" in page) == (is_shown, not is_shown)
    assert "image/webp" in write_page(tmp_path, own_images=True).read_text()


@pytest.mark.parametrize("has_table", [False, True])
def test_a_warning_about_files_that_were_left_out_names_none_of_them(tmp_path, text_of, has_table):
    files = ["0.png", "1.png", "Jane Roe.png"] if has_table else ["test/a/0.png", "test/b/1.png", "test/Jane Roe.dcm"]
    for level, file in enumerate(files):
        (path := tmp_path / "photos" / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 100 * level).save(path, "png")
    if has_table:
        (tmp_path / "photos/labels.csv").write_text("image,label\n0.png,a\n1.png,b\n")
    (warning,) = open_test_set(DataSpec("folder", "photos")).warnings
    stored.model(tmp_path / "audit", "old", 0.5, warnings=[warning])
    text = text_of(tmp_path / "audit")
    assert ("Jane Roe" in warning, "Jane Roe" in text, warning.partition(": ")[0] in text) == (True, False, True)


def test_a_shipped_result_stands_beside_the_users_own_under_the_same_threat_alone(tmp_path, monkeypatch, text_of):
    for name, robust, eps in [("theirs", 0.4321, 8 / 255), ("weaker", 0.8765, 2 / 255), ("barely", 0.1234, 8 / 255)]:
        run = stored.run(tmp_path / "shipped" / name, objective={"class_path": name})
        figures = {"majority_accuracy": 0.1, "sampling": "balanced"}
        stored.evaluation(run / "quick", f"{name}/best.ckpt", name, robust, eps=eps, **figures)
    stored.model(tmp_path / "runs/mine", "mine", 0.25, samples=100)
    monkeypatch.setattr("robustvit.reporting.survey.SHIPPED", tmp_path / "shipped")

    text = text_of(tmp_path / "runs", "accuracy")
    assert re.search(r"vit_tiny theirs, 6 steps from scratch \(recorded\) 360 images, balanced sample .* 43.21", text)
    assert re.search("mine 100 images .* 25.00", text)
    assert not re.search("87.65|12.34", text)
    assert "recorded" not in text_of(tmp_path / "runs", "verdict")
