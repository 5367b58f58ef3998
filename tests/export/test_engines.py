"""The app and the report page, in the engines of Firefox and Safari."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms.functional import to_tensor

from robustvit.commands import main
from robustvit.imaging.decoding import open_image, set_up_pillow
from tests.export import engines
from tests.export.phone import Host, top_three

pytestmark = pytest.mark.slow
STATE = """() => [
    document.querySelector("#status").textContent,
    document.querySelector("#message").textContent,
    document.querySelector("main").getAttribute("aria-busy"),
]"""
CHOOSE = """async (bytes) => {
    const [picker, transfer] = [document.querySelector("#file"), new DataTransfer()];
    transfer.items.add(new File([new Uint8Array(bytes)], "photo"));
    picker.files = transfer.files;
    picker.dispatchEvent(new Event("change"));
    while (document.querySelector("[aria-busy=true]")) await new Promise((resolve) => setTimeout(resolve, 20));
    return [...document.querySelector(".photo").getContext("2d").getImageData(0, 0, 8, 8).data];
}"""
# Gives those that do not bring their target into view, as one inside a closed <details> may not.
FOLLOW_LINKS = """async () => {
    const lost = [];
    for (const link of document.links) {
        link.click();
        await new Promise((resolve) => setTimeout(resolve, 20));
        const target = document.querySelector(":target");
        const top = target?.getBoundingClientRect().top;
        const isShown = `#${target?.id}` === link.hash && target.checkVisibility() && top > -2 && top < innerHeight;
        if (!isShown) lost.push(link.hash);
    }
    return lost;
}"""


@pytest.fixture(scope="module", params=["firefox", "webkit"])
def engine(request, program, tmp_path_factory):
    if request.param == "firefox":
        starting = engines.firefox(program("firefox-esr"), tmp_path_factory.mktemp("profile"))
    else:
        starting = engines.webkit(program("WebKitWebDriver"), program("Xvfb"))
    with starting as started:
        yield started


def texts(engine, selector):
    return engine.run(
        "(selector) => [...document.querySelectorAll(selector)].map((part) => part.textContent)", selector
    )


def opens(engine, host, status="Works offline", message=""):
    engine.visit(host.address)
    engines.eventually(lambda: engine.run(STATE), [status, message, "false"])


def test_the_app_refuses_a_damaged_model_and_takes_up_a_new_export(engine, light_app, tmp_path):
    with Host(tmp_path) as host:
        host.publish(light_app([1, 2]))
        with host.serving("model-2.onnx", lambda _: b"[9]"):
            fault = "Could not load <b>reit: model-2.onnx is incomplete, or belongs to another export"
            opens(engine, host, "Not loaded", fault)
        opens(engine, host)
        host.publish(light_app([3, 4]))
        opens(engine, host)
        assert texts(engine, "li:first-child .name") == ["3", "4"]


def test_with_no_host_the_app_answers_as_python_does(engine, app, digit_model, awkward_images, tmp_path):
    with Host(tmp_path) as host:
        host.publish(app)
        opens(engine, host)
    opens(engine, host)

    names, shares = (texts(engine, f".panel:first-child {part}") for part in (".name", ".share"))
    logits = digit_model(to_tensor(open_image(app / host.gallery()[0]["clean"][0]))[None])
    assert (names, [float(share.rstrip("%")) / 100 for share in shares]) == top_three(logits)
    assert len(texts(engine, ".panel:last-child li")) == 3
    for path, look in awkward_images.items():
        seen = np.reshape(engine.run(CHOOSE, list(path.read_bytes())), (8, 8, 4))
        assert np.abs(seen[..., :3] - look).max() <= 2, path.name

    set_up_pillow()
    Image.new("RGB", (64, 64), "grey").save(heic := io.BytesIO(), "HEIF")
    seen = engine.run(CHOOSE, list(heic.getvalue()))
    # WebKit reads HEIC where the system has a decoder.
    assert "is a HEIC photo" in texts(engine, "#message")[0] or seen[:3] == pytest.approx([128] * 3, abs=2)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    run = Path(__file__).parents[1] / "releases/aa533b8/runs/digits"
    folder = shutil.copytree(run, tmp_path_factory.mktemp("report") / "digits")
    main(["report", str(folder)])
    return folder / "report.html"


def test_the_report_page_shows_its_charts_and_leads_from_a_figure_to_its_command(engine, report):
    engine.visit(report.as_uri())
    assert {"Accuracy", "Learning curves", "Attacked examples"} <= set(texts(engine, "h2"))
    assert set(engine.run("() => [...document.images].map((image) => image.naturalWidth > 0)")) == {True}
    assert engine.run("() => document.documentElement.scrollWidth <= innerWidth")
    engine.run("() => document.querySelector('#accuracy td a').click()")
    engines.eventually(lambda: engine.run("() => document.querySelector(':target pre')?.checkVisibility()"), True, 10)
    assert "robustvit evaluate" in texts(engine, ":target pre")[0]
    assert engine.run(FOLLOW_LINKS) == []
