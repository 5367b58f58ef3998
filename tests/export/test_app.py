"""The exported app, in Chromium at a phone's size."""

import io
import json
import re
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import CenterCrop, Resize
from torchvision.transforms.functional import to_tensor

from robustvit.export.app import AppModel
from robustvit.export.display import as_picture
from robustvit.imaging.decoding import open_image, set_up_pillow
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.checkpoint import read_checkpoint
from tests.export.phone import NAMES, expect, top_three, visiting

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def opened(window, app, tmp_path_factory):
    """Shared by the tests that leave it whole, as each start compiles the runtime."""
    with visiting(window, app, tmp_path_factory.mktemp("shared")) as phone:
        phone.open()
        yield phone


@pytest.fixture
def agrees(digit_model):
    def agrees(phone, image, within=0.002):
        pixels = torch.from_numpy(digit_model.card.preprocess.pixels(image))
        assert phone.answer() == top_three(digit_model(pixels[None]), within=within)

    return agrees


def test_a_file_and_a_camera_frame_get_python_s_top_three_and_so_again_offline(opened, agrees):
    phone, answers = opened, []
    as_picture(torch.rand(3, 8, 8)).save(phone.folder / "unsure.png")

    def classify_both():
        example = phone.host.gallery()[1]["clean"][0]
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
        for _call in range(2):
            phone.choose("unsure.png")
            answers.append([str(phone.answer(panel)) for panel in (0, 1)])

    phone.context.grant_permissions(["camera"])
    classify_both()
    with phone.host.down():
        phone.context.new_cdp_session(phone.page).send("Network.clearBrowserCache")
        phone.open()
        classify_both()
        phone.tap("#variants label:last-child")
        expect(phone.page.locator("#fault")).to_be_hidden()
    plain, with_reit = zip(*answers, strict=True)
    assert (len(set(plain)), len(set(with_reit))) == (1, 4), "ReiT draws fresh noise at each call and in each session"


def test_each_model_is_shown_its_own_attacked_image_and_names_stay_text(opened, agrees):
    phone = opened
    phone.select("#examples label:last-child")
    phone.select("#variants label:last-child")
    example = phone.host.gallery()[-1]
    clean, *attacked = (open_image(phone.folder / file) for file in (example["clean"][0], *example["attacked"][-1]))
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


def test_reit_s_noise_is_normal(opened):
    noise = np.array(opened.in_module("model.js", "(model) => [...model.normalNoise(20000)]"))
    assert [noise.mean(), noise.std(), (abs(noise) < 1).mean()] == pytest.approx([0, 1, 0.683], abs=0.04)


def test_photos_are_framed_as_in_python_even_if_huge_or_turned(opened, digit_model):
    phone = opened
    turned = Image.Exif()
    turned[0x0112] = 6
    as_picture(torch.rand(3, 6, 8)).resize((4000, 3000), Image.NEAREST).save(phone.folder / "huge.jpg", exif=turned)
    phone.choose("huge.jpg")
    expected = digit_model.card.preprocess.frame(open_image(phone.folder / "huge.jpg"))
    assert np.abs(phone.canvas()[..., :3] - expected).max() <= 3

    script = """({ frame }, pixels, width, preprocess) =>
        [...frame(new ImageData(new Uint8ClampedArray(pixels), width), preprocess).data]"""
    for preprocess in (
        Preprocess((16, 16)),
        Preprocess((20, 20), crop_fraction=1.0, native_size=16),
        Preprocess.whole((16, 16)),
        Preprocess((16, 16), crop_fraction=0.9, interpolation="bicubic", floor_margin=True),
    ):
        for height, width in (41, 57), (50, 37), (7, 5), (20, 20):
            photo = as_picture(torch.rand(3, height, width))
            pixels = list(photo.convert("RGBA").tobytes())
            framed = phone.in_module("pixels.js", script, pixels, width, preprocess.to_plain() | {"side": 16})
            expected = np.asarray(preprocess.frame(photo).convert("RGBA"))
            assert np.abs(np.reshape(framed, expected.shape) - expected).max() <= 1


def test_a_heic_photo_and_a_12_bit_scan_are_refused_by_name_and_a_16_bit_one_is_read(opened, tmp_path):
    set_up_pillow()
    as_picture(torch.rand(3, 64, 64)).save(tmp_path / "IMG_1.HEIC")
    opened.choose(tmp_path / "IMG_1.HEIC")
    expect(opened.message).to_contain_text("IMG_1.HEIC is a HEIC photo, which this browser cannot read")
    scan = np.random.default_rng(0).integers(2**16, size=(8, 8), dtype=np.uint16)
    for bits in (12, 16):
        Image.fromarray(scan >> 16 - bits).save(tmp_path / f"{bits}.png")
    opened.choose(tmp_path / "12.png")
    expect(opened.message).to_contain_text("Save it with 8 bits")
    assert opened.verdicts() == []
    opened.choose(tmp_path / "16.png")
    assert np.abs(opened.canvas()[..., :3] - open_image(tmp_path / "16.png")).max() <= 1


def test_transparent_and_turned_files_look_as_they_do_to_their_owner(opened, awkward_images):
    gaps = {}
    for path, look in awkward_images.items():
        opened.choose(path)
        gaps[path.name] = np.abs(opened.canvas()[..., :3] - look).max()
    assert [name for name, gap in gaps.items() if gap > 2] == []


def test_a_file_that_is_no_image_leaves_no_answer_on_the_screen(opened, agrees):
    phone, example = opened, opened.host.gallery()[2]["clean"][0]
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
    phone.page.set_input_files("#file", phone.folder / last["clean"][0])
    expect(phone.page.locator(".panel").first.locator("li")).to_have_count(3)
    phone.host.silent = ()
    phone.host.speak()
    phone.reaches("Runs on this device")
    assert np.array_equal(phone.canvas()[..., :3], open_image(phone.folder / last["clean"][0]))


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


def open_camera(phone):
    phone.context.grant_permissions(["camera"])
    phone.page.tap("#open-camera")
    expect(phone.page.locator("#shutter")).to_be_enabled()


def test_a_double_tap_on_the_shutter_hits_nothing_behind_it(opened):
    phone = opened
    open_camera(phone)
    box = phone.page.locator("#shutter").bounding_box()
    place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left", "clickCount": 1}
    phone.page.evaluate("""() => {
        window.hits = [];
        document.onclick = ({ target }) => void hits.push(target.closest("dialog")?.id);
    }""")
    devtools, now = phone.context.new_cdp_session(phone.page), time.time()

    def tap(seconds):
        for kind in ("mousePressed", "mouseReleased"):
            devtools.send("Input.dispatchMouseEvent", {"type": kind, "timestamp": now + seconds, **place})

    phone.after(lambda: (tap(0), tap(0.15)))
    assert phone.page.evaluate("hits") == ["camera"]
    assert (len(phone.verdicts()), phone.page.locator("#gallery :checked").count()) == (2, 0)
    tap(0.6)
    assert phone.page.evaluate("hits")[:2] == ["camera", None]
    phone.reaches("Works offline")


@pytest.mark.parametrize("is_announced", [True, False])
def test_a_camera_that_has_stopped_gives_no_photo(opened, is_announced):
    phone, track = opened, "document.querySelector('video').srcObject.getTracks()[0]"
    phone.choose(phone.host.gallery()[0]["clean"][0])
    before = phone.canvas()
    open_camera(phone)
    phone.page.evaluate(f"{track}.stop()")
    if is_announced:
        phone.page.evaluate(f"{track}.dispatchEvent(new Event('ended'))")
    else:
        phone.page.tap("#shutter")
    expect(phone.message).to_have_text("The camera has stopped. Open it again, or choose a photo.")
    expect(phone.page.locator("dialog")).to_be_hidden()
    assert np.array_equal(phone.canvas(), before)


def viewfinder(phone):
    """The shares of the width and the height of the camera's frame that are shown undimmed."""
    open_camera(phone)
    video, kept = (phone.page.locator(part).bounding_box() for part in ("video", "#kept"))
    # Chromium's stand-in for a camera gives 640 x 480.
    assert video["width"] / video["height"] == pytest.approx(4 / 3, abs=0.01)
    phone.page.keyboard.press("Escape")
    return pytest.approx([kept[side] / video[side] for side in ("width", "height")], abs=0.01)


def test_the_viewfinder_marks_the_square_that_the_models_see(opened, digit_model):
    left, top, right, bottom = digit_model.card.preprocess.box(640, 480)
    assert viewfinder(opened) == [(right - left) / 640, (bottom - top) / 480] != [1, 1]


def test_the_first_screen_of_a_small_phone_explains_itself_and_hides_no_control_and_no_name(
    light_phone, light_app, exported_app
):
    phone, page, names = light_phone, light_phone.page, ["mobilenetv3_small_natural", "mobilenetv3_small_robust"]
    models = [AppModel(name, model.exported, "pgd") for model, name in zip(exported_app[1], names, strict=True)]
    phone.host.publish(light_app([1, 2], models))
    phone.open()
    assert page.locator("h2").all_inner_texts() == names
    overflows = "(parts) => parts.map((part) => part.scrollWidth > part.clientWidth)"
    assert page.locator("h2").evaluate_all(overflows) == [False, False]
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
    models = [AppModel.of("model", exported, replace(run, config=config)) for config in configs]
    light_phone.host.publish(light_app(range(4), models))
    light_phone.open()
    told = light_phone.page.locator(".training").all_text_contents()
    assert told == ["Trained to resist attacks", "Trained without attacks", "", ""]


def test_an_app_may_have_one_model_and_no_gallery(light_phone):
    phone = light_phone
    listing = json.loads((phone.folder / "app.json").read_bytes())
    photo = listing["gallery"]["examples"][0]["clean"][0]
    (phone.folder / "app.json").write_text(json.dumps(listing | {"models": listing["models"][1:], "gallery": None}))
    phone.open()
    assert (phone.verdicts(), phone.page.locator("#gallery").is_visible()) == ([], False)
    phone.choose(photo)
    assert phone.verdicts() == ["2"]


def test_models_of_different_sizes_are_each_shown_their_own_pixels(window, photo_app, photo_runs, tmp_path):
    models, names = [model for model, _ in photo_runs], ("cat", "dog", "hen", "owl")

    def shows(images):
        for panel, (model, image) in enumerate(zip(models, images, strict=True)):
            assert np.abs(phone.canvas(panel=panel)[..., :3] - image).max() <= 1
            assert phone.answer(panel) == top_three(model(to_tensor(image)[None]), names)

    with visiting(window, photo_app, tmp_path) as phone:
        phone.open()
        phone.tap("#variants label:last-child")
        example = phone.host.gallery()[0]
        clean, attacked = (
            [open_image(phone.folder / file) for file in files] for files in (example["clean"], example["attacked"][-1])
        )
        assert [image.size for image in attacked] == [(224, 224), (32, 32)]
        assert [np.abs(np.asarray(a, int) - b).max() for a, b in zip(attacked, clean, strict=True)] == [4, 4]
        assert all(np.array_equal(phone.canvas(panel=at)[..., :3], image) for at, image in enumerate(attacked))
        shows(attacked)
        assert phone.page.locator("h2").all_inner_texts() == ["large", "small"]

        owl = open_image(photo_runs[0][1].parent / "photos/test/owl/Jane_Roe_0.png")
        # A JPEG holds no attack, so it is cropped even if it has the model's size.
        for path, photo in {tmp_path / "owl.png": owl, tmp_path / "owl.jpg": owl.resize((224, 224))}.items():
            photo.save(path, subsampling=0)
            phone.choose(path)
            shows([CenterCrop(224)(Resize(256)(open_image(path))), Resize((32, 32))(open_image(path))])
        assert viewfinder(phone) == [1, 1]
