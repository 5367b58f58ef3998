"""The exported app, in Chromium at a phone's size."""

import io
import json
import re
import shutil
import threading
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image

from robustvit.commands import main
from robustvit.data.images import open_image
from robustvit.export.app import preview_server
from robustvit.export.framing import Framing, as_picture

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

NAMES = [f"<img src=x onerror=alert({digit})> é" for digit in range(10)]
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def app(runs, web_runtime, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "app"
    main(["export", "--checkpoint", *map(str, runs), "--format=app", "--samples=8", "--gallery=3", f"--out={folder}"])
    listing = json.loads((folder / "app.json").read_bytes())
    assert listing["class_names"] == list("0123456789")
    (folder / "app.json").write_text(json.dumps(listing | {"class_names": NAMES}))
    return folder


class Phone:
    """A page on a copy of the app, which is served from a subfolder."""

    def __init__(self, context, folder, server):
        self.context, self.folder, self.server, self.page = context, folder, server, context.new_page()
        self.address = f"http://127.0.0.1:{server.server_port}/app/"
        self.requests, self.errors = [], []
        context.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self.errors.append(error))

    def open(self, status="Works offline"):
        self.page.goto(self.address)
        expect(self.page.locator("#status")).to_have_text(status)
        expect(self.page.locator(".verdict").first).to_be_visible()

    def gallery(self):
        return json.loads((self.folder / "app.json").read_bytes())["gallery"]["examples"]

    def after(self, action):
        """Do something, and wait for the app to have dealt with it."""
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")
        self.page.evaluate("document.querySelector('main').ariaBusy = null")
        action()
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")

    def choose(self, file):
        self.after(lambda: self.page.set_input_files("#file", self.folder / file))

    def tap(self, selector):
        self.after(lambda: self.page.tap(selector))

    def answer(self, panel=0):
        card = self.page.locator(".panel").nth(panel)
        shares = [float(share.rstrip("%")) / 100 for share in card.locator(".share").all_inner_texts()]
        return card.locator(".name").all_text_contents(), shares

    def canvas(self, selector=".photo", panel=0):
        read = "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"
        pixels = np.array(self.page.locator(selector).nth(panel).evaluate(read))
        return pixels.reshape(round((len(pixels) / 4) ** 0.5), -1, 4)


@contextmanager
def visiting(browser, app, site):
    folder = shutil.copytree(app, site / "app")
    with preview_server(site) as server, browser.new_context(**PHONE) as context:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        phone = Phone(context, folder, server)
        yield phone
        server.shutdown()
    assert phone.errors == []
    assert all(request.method == "GET" and request.url.startswith(phone.address) for request in phone.requests)


@pytest.fixture
def phone(browser, app, tmp_path):
    with visiting(browser, app, tmp_path) as phone:
        yield phone


@pytest.fixture(scope="module")
def opened(browser, app, tmp_path_factory):
    """Shared by the tests that break nothing, as each start compiles the runtime."""
    with visiting(browser, app, tmp_path_factory.mktemp("shared")) as phone:
        phone.open()
        yield phone


@pytest.fixture
def agrees(digit_model):
    def agrees(phone, image, within=0.002):
        shares, classes = digit_model(Framing(8, False, 8)(image))[0].softmax(0).topk(3)
        assert phone.answer() == ([NAMES[at] for at in classes], pytest.approx(shares.tolist(), abs=within))

    return agrees


def test_a_file_and_a_camera_frame_get_python_s_top_three_and_so_again_offline(phone, agrees):
    def classify_both():
        example = phone.gallery()[1]["clean"]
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
    assert phone.page.evaluate("document.documentElement.scrollWidth") == 390
    devtools = phone.context.new_cdp_session(phone.page)
    faults = {fault["errorId"] for fault in devtools.send("Page.getInstallabilityErrors")["installabilityErrors"]}
    assert faults <= {"in-incognito"}

    phone.server.shutdown()
    phone.server.server_close()
    devtools.send("Network.clearBrowserCache")
    phone.context.set_offline(True)
    phone.open()
    classify_both()
    phone.tap("#variants label:last-child")
    expect(phone.page.locator("#fault")).to_be_hidden()


def test_each_model_is_shown_its_own_attacked_image_and_names_stay_text(opened, agrees):
    phone = opened
    phone.tap("#examples label:last-child")
    phone.tap("#variants label:last-child")
    example = phone.gallery()[-1]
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
    noise = np.array(phone.page.evaluate("import('./model.js').then((model) => [...model.normalNoise(20000)])"))
    assert [noise.mean(), noise.std(), (abs(noise) < 1).mean()] == pytest.approx([0, 1, 0.683], abs=0.04)


def test_photos_are_framed_as_in_python_even_if_huge_or_turned(opened):
    phone = opened
    turned = Image.Exif()
    turned[0x0112] = 6
    as_picture(torch.rand(3, 6, 8)).resize((8000, 6000), Image.NEAREST).save(phone.folder / "huge.jpg", exif=turned)
    phone.choose("huge.jpg")
    expected = as_picture(Framing(8, False, 8)(open_image(phone.folder / "huge.jpg"))[0])
    assert np.abs(phone.canvas()[..., :3] - expected).max() <= 3

    script = """async ([pixels, width, framing]) =>
        [...(await import("./pixels.js")).frame(new ImageData(new Uint8ClampedArray(pixels), width), framing).data]"""
    for framing in Framing(16, True, 16), Framing(16, False, 20):
        for height, width in (41, 57), (50, 37), (7, 5), (20, 20):
            photo = as_picture(torch.rand(3, height, width))
            framed = phone.page.evaluate(script, [list(photo.convert("RGBA").tobytes()), width, asdict(framing)])
            expected = np.asarray(as_picture(framing(photo)[0]).convert("RGBA"))
            assert np.abs(np.reshape(framed, expected.shape) - expected).max() <= 1


def test_each_fault_shows_a_message_and_leaves_the_app_usable(phone, agrees):
    message, example = phone.page.locator("#message"), phone.gallery()[2]["clean"]
    away = (phone.folder / "model-2.onnx").rename(phone.folder / "away")
    phone.open(status="Not loaded")
    phone.choose(example)
    agrees(phone, open_image(phone.folder / example))
    expect(message).to_have_text("Could not load <b>reit: model-2.onnx gave status 404")
    away.rename(phone.folder / "model-2.onnx")
    phone.page.tap("#retry")
    expect(phone.page.locator("#status")).to_have_text("Works offline")

    phone.choose("app.json")
    expect(message).to_have_text("app.json is not an image that this browser can read.")
    phone.context.grant_permissions([])
    phone.page.tap("#open-camera")
    expect(message).to_contain_text("The camera did not open")
    phone.choose(example)
    agrees(phone, open_image(phone.folder / example))
    expect(message).to_be_hidden()


def test_a_new_export_at_the_same_address_replaces_the_stored_one(phone):
    phone.open()
    for name, old, new in ("app.json", '"plain"', '"newer"'), ("offline.js", 'VERSION = "', 'VERSION = "2'):
        (phone.folder / name).write_text((phone.folder / name).read_text().replace(old, new))
    phone.page.reload()
    expect(phone.page.locator("h2").first).to_have_text("newer")
    assert len(phone.page.evaluate("caches.keys()")) == 1
