"""The exported app, in Chromium at a phone's size."""

import io
import itertools
import re
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import CenterCrop, Resize
from torchvision.transforms.functional import to_tensor

from robustvit.commands import main
from robustvit.data.images import open_image
from robustvit.data.spec import DataSpec
from robustvit.export.app import Entry
from robustvit.export.framing import Framing, as_picture
from robustvit.models.build import ModelConfig, build
from robustvit.models.checkpoint import read_checkpoint
from tests.export.phone import NAMES, expect, top_three, visiting


@pytest.fixture
def phone(window, app, tmp_path):
    with visiting(window, app, tmp_path) as phone:
        yield phone
    window.set_offline(False)


@pytest.fixture(scope="module")
def opened(window, app, tmp_path_factory):
    """Shared by the tests that break nothing, as each start compiles the runtime."""
    with visiting(window, app, tmp_path_factory.mktemp("shared")) as phone:
        phone.open()
        yield phone


@pytest.fixture
def agrees(digit_model):
    def agrees(phone, image, within=0.002):
        assert phone.answer() == top_three(digit_model(Framing(8, False, 8)(image)), within=within)

    return agrees


def test_a_file_and_a_camera_frame_get_python_s_top_three_and_so_again_offline(phone, agrees):
    def classify_both():
        example = phone.host.gallery()[1]["clean"]
        phone.choose(example)
        agrees(phone, open_image(phone.folder / example))
        assert phone.page.locator("dl").first.locator("dt").all_inner_texts() == ["Decode", "Resize", "Model", "Draw"]
        assert np.ptp(phone.canvas(".heat")[..., 0]) > 200

        phone.page.tap("#open-camera")
        expect(phone.page.locator("#shutter")).to_be_enabled()
        png = phone.page.evaluate("""async () => {
            const video = document.querySelector("video");
            video.pause();
            await new Promise((resolve) => setTimeout(resolve, 300));
            const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
            canvas.getContext("2d").drawImage(await createImageBitmap(video, {colorSpaceConversion: "none"}), 0, 0);
            return [...new Uint8Array(await (await canvas.convertToBlob()).arrayBuffer())];
        }""")
        phone.tap("#shutter")
        agrees(phone, Image.open(io.BytesIO(bytes(png))).convert("RGB"), within=0.02)
        assert phone.page.evaluate("document.querySelector('video').srcObject.active") is False

    phone.context.grant_permissions(["camera"])
    phone.open()
    classify_both()

    phone.host.server_close()
    phone.context.new_cdp_session(phone.page).send("Network.clearBrowserCache")
    phone.context.set_offline(True)
    phone.open()
    classify_both()
    phone.tap("#variants label:last-child")
    expect(phone.page.locator("#fault")).to_be_hidden()


def test_each_model_is_shown_its_own_attacked_image_and_names_stay_text(opened, agrees):
    phone = opened
    phone.tap("#examples label:last-child")
    phone.tap("#variants label:last-child")
    example = phone.host.gallery()[-1]
    clean, *attacked = (open_image(phone.folder / file) for file in (example["clean"], *example["attacked"][-1]))
    agrees(phone, attacked[0])
    assert attacked[0] != attacked[1]
    for panel, image in enumerate(attacked):
        assert np.array_equal(phone.canvas(panel=panel)[..., :3], image)
        assert np.abs(np.asarray(image, int) - np.asarray(clean)).max() == 25
        verdict = "Right" if phone.answer(panel)[0][0] == NAMES[example["label"]] else "Wrong"
        expect(phone.page.locator(".verdict").nth(panel)).to_have_text(f"{verdict}: it is {NAMES[example['label']]}")
    assert phone.page.locator("h2").all_inner_texts() == ["plain", "<b>reit"]
    assert phone.page.locator(".panel img, b").count() == 0
    phone.tap("#measure")
    expect(phone.page.locator("dl").first).to_have_text(re.compile(r"Model, median of 20\s*\d+\.\d ms"))


def test_reit_draws_fresh_normal_noise_at_each_call_and_in_each_session(opened):
    phone, seen = opened, []
    as_picture(torch.rand(3, 8, 8)).save(phone.folder / "unsure.png")
    for session in range(2):
        if session:
            phone.open()
        for _call in range(2):
            phone.choose("unsure.png")
            seen.append([str(phone.answer(panel)) for panel in (0, 1)])
    assert [len(set(answers)) for answers in zip(*seen, strict=True)] == [1, 4]
    noise = np.array(phone.in_module("model.js", "(model) => [...model.normalNoise(20000)]"))
    assert [noise.mean(), noise.std(), (abs(noise) < 1).mean()] == pytest.approx([0, 1, 0.683], abs=0.04)


def test_photos_are_framed_as_in_python_even_if_huge_or_turned(opened):
    phone = opened
    turned = Image.Exif()
    turned[0x0112] = 6
    as_picture(torch.rand(3, 6, 8)).resize((8000, 6000), Image.NEAREST).save(phone.folder / "huge.jpg", exif=turned)
    phone.choose("huge.jpg")
    expected = as_picture(Framing(8, False, 8)(open_image(phone.folder / "huge.jpg"))[0])
    assert np.abs(phone.canvas()[..., :3] - expected).max() <= 3

    script = """({ frame }, pixels, width, framing) =>
        [...frame(new ImageData(new Uint8ClampedArray(pixels), width), framing).data]"""
    for framing in Framing(16, True, 16), Framing(16, False, 20), Framing(16, True, 16, whole=True):
        for height, width in (41, 57), (50, 37), (7, 5), (20, 20):
            photo = as_picture(torch.rand(3, height, width))
            framed = phone.in_module("pixels.js", script, list(photo.convert("RGBA").tobytes()), width, asdict(framing))
            expected = np.asarray(as_picture(framing(photo)[0]).convert("RGBA"))
            assert np.abs(np.reshape(framed, expected.shape) - expected).max() <= 1


def test_transparent_and_turned_files_look_as_they_do_to_their_owner(opened, awkward_images):
    gaps = {}
    for path, look in awkward_images.items():
        opened.choose(path)
        gaps[path.name] = np.abs(opened.canvas()[..., :3] - look).max()
    assert [name for name, gap in gaps.items() if gap > 2] == []


def test_a_file_that_is_no_image_leaves_no_answer_on_the_screen(opened, agrees):
    phone, example = opened, opened.host.gallery()[2]["clean"]
    phone.choose(example)
    phone.choose("app.json")
    expect(phone.message).to_have_text("app.json is not an image that this browser can read.")
    assert phone.answer(0) == phone.answer(1) == ([], [])
    assert not phone.canvas().any()
    expect(phone.page.locator("#measure")).to_be_disabled()
    phone.choose(example)
    agrees(phone, open_image(phone.folder / example))
    expect(phone.message).to_be_hidden()


def test_an_example_that_fails_or_comes_late_is_not_given_another_s_answer(light_phone):
    phone = light_phone
    first, _, last = phone.host.gallery()
    (missing, _), (late, _) = first["attacked"]
    (phone.folder / missing).unlink()
    phone.host.silent = late
    phone.forbid("storage")
    phone.open("Runs on this device")
    phone.tap("#variants label:nth-child(2)")
    expect(phone.message).to_have_text(f"{missing} gave status 404")
    assert phone.answer() == ([], [])
    expect(phone.page.locator(".verdict").first).to_be_hidden()

    phone.page.tap("#variants label:last-child")
    phone.page.set_input_files("#file", phone.folder / last["clean"])
    expect(phone.page.locator(".panel").first.locator("li")).to_have_count(3)
    phone.host.speaking.set()
    phone.reaches("Runs on this device")
    assert np.array_equal(phone.canvas()[..., :3], open_image(phone.folder / last["clean"]))


def test_a_refusal_of_the_camera_is_withdrawn_once_it_opens(opened):
    phone = opened
    phone.context.clear_permissions()
    phone.context.grant_permissions([])
    phone.page.tap("#open-camera")
    expect(phone.message).to_contain_text("The camera did not open")
    phone.context.grant_permissions(["camera"])
    phone.page.tap("#open-camera")
    expect(phone.page.locator("#shutter")).to_be_enabled()
    phone.page.tap("text=Cancel")
    expect(phone.message).to_be_hidden()


def test_a_double_tap_leaves_no_camera_running(opened):
    phone = opened
    phone.context.grant_permissions(["camera"])
    phone.page.evaluate("""() => {
        const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        window.streams = [];
        navigator.mediaDevices.getUserMedia = (wish) => streams[streams.push(ask(wish)) - 1];
        for (const _tap of [1, 2]) document.querySelector("#open-camera").click();
    }""")
    expect(phone.page.locator("#shutter")).to_be_enabled()
    phone.page.tap("text=Cancel")
    expect(phone.page.locator("#shutter")).to_be_disabled()
    assert set(phone.page.evaluate("async () => (await Promise.all(streams)).map(({ active }) => active)")) == {False}


def test_the_first_screen_of_a_small_phone_explains_itself_and_hides_no_control(opened):
    phone, page = opened, opened.page
    phone.tap("#examples label:nth-child(2)")
    page.evaluate("scrollTo(0, 0)")
    footer = page.locator("footer").bounding_box()["y"]
    legend = page.locator("#attention-option")
    for part in page.locator("#examples"), page.get_by_text("to fool a model"), legend:
        box = part.bounding_box()
        assert 0 < box["y"] + box["height"] <= footer
    assert page.locator("#variants label").all_inner_texts() == ["Clean", "FGSM attack", "PGD-5 attack"]
    assert legend.inner_text().split() == ["Where", "it", "looks", "least", "most"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_each_card_tells_how_its_model_was_trained_whatever_the_order(light_phone, light_app, exported_app, runs):
    run, exported = read_checkpoint(runs[0] / "best.ckpt"), exported_app[1][0].exported
    configs = [{"objective": {"class_path": name}} for name in ("trades", "nat", "mine.Objective")] + [{}]
    entries = [Entry.of("model", exported, replace(run, config=config)) for config in configs]
    light_phone.host.publish(light_app(range(4), entries))
    light_phone.open()
    told = light_phone.page.locator(".training").all_text_contents()
    assert told == ["Trained to resist attacks", "Trained without attacks", "", ""]


def test_an_app_of_one_model_of_224_px_photos_answers_as_python_does(window, save, web_runtime, tmp_path):
    names = ("cat", "dog", "hen", "owl")
    for split, name in itertools.product(("train", "test"), names):
        (tmp_path / "photos" / split / name).mkdir(parents=True)
        photo = as_picture(torch.rand(3, 9, 12)).resize((400, 300), Image.BICUBIC)
        photo.save(tmp_path / "photos" / split / name / "photo.png")
    shape = {"embed_dim": 12, "depth": 1, "num_heads": 1, "mlp_ratio": 1}
    model = build(ModelConfig(image_size=224, patch_size=32, arguments=shape).spec(names, 224)).eval()
    # So that at least the cat is classified correctly, and goes into the gallery.
    model.backbone.head.bias.data[0] = 1
    checkpoint = save(tmp_path / "pets.ckpt", model, DataSpec("folder", str(tmp_path / "photos")))
    main(["export", f"--checkpoint={checkpoint}", "--format=app", "--eps=4/255", f"--out={tmp_path / 'pets'}"])

    with visiting(window, tmp_path / "pets", tmp_path) as phone:
        phone.open()
        phone.tap("#variants label:last-child")
        attacked = open_image(phone.folder / phone.host.gallery()[0]["attacked"][-1][0])
        assert np.array_equal(phone.canvas()[..., :3], attacked)
        assert phone.page.locator("h2").all_inner_texts() == ["pets"]
        assert phone.page.locator("#scores tr").all_inner_texts()[0].split("\t") == ["Still correct", "pets"]

        phone.choose(tmp_path / "photos/test/owl/photo.png")
        seen = CenterCrop(224)(Resize(256)(photo))
        assert np.abs(phone.canvas()[..., :3] - seen).max() <= 1
        assert phone.answer() == top_three(model(to_tensor(seen)[None]), names)
