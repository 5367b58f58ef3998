"""The app runs the models that were exported, or says that it cannot, whatever its host does."""

import base64
import hashlib
import json
import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from robustvit.export import app as app_module
from tests.export.phone import PHONE, expect, visiting

pytestmark = pytest.mark.slow
EARLIER = "These models are the earlier ones."
ONLINE_ONLY = "Runs on this device"
# Lets a test end the page's waits of some length at once.
TIMERS = """{
  const [set, clear, waits] = [setTimeout, clearTimeout, new Map()];
  window.setTimeout = (work, time) => {
    const id = set(work, time);
    waits.set(id, { work, time });
    return id;
  };
  window.clearTimeout = (id) => (waits.delete(id), clear(id));
  window.passSeconds = (seconds) => {
    const due = [...waits].filter(([, { time }]) => time === 1000 * seconds);
    for (const [id, { work }] of due) clearTimeout(id), work();
    return due.length;
  };
}"""


@pytest.fixture
def phone(light_phone):
    return light_phone


@pytest.fixture(scope="module")
def newer(light_app):
    """With the same file names and sizes."""
    return light_app([3, 4])


@pytest.fixture(scope="module")
def newer_code(light_app, tmp_path_factory):
    """As from a later robustvit, whose page has another title."""
    static = shutil.copytree(app_module.STATIC, tmp_path_factory.mktemp("later") / "static")
    (static / "index.html").write_text((static / "index.html").read_text().replace("<title>", "<title>later "))
    with mock.patch.object(app_module, "STATIC", static):
        return light_app([3, 4])


def backdate(folder):
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))


def test_a_model_that_arrives_cut_short_is_named_and_never_stored(phone):
    with phone.host.serving("model-2.onnx", lambda content: content[:-1]):
        phone.open("Not loaded")
        during = phone.verdicts(), phone.message.inner_text()
        phone.page.evaluate("navigator.serviceWorker.register('offline.js').then(() => navigator.serviceWorker.ready)")
    phone.page.tap("#retry")
    phone.reaches("Works offline")
    assert phone.verdicts() == ["1", "2"]
    assert during == (["1"], "Could not load <b>reit: model-2.onnx is incomplete, or belongs to another export")


def test_a_runtime_that_fails_to_download_gets_one_plain_line(phone):
    with phone.host.serving("*.wasm", lambda _: None):
        phone.open("Not loaded")
    assert re.fullmatch(r"Could not load the runtime: \S+\.wasm gave status 404", phone.message.inner_text())


def test_a_page_whose_scripts_are_missing_says_so(phone):
    with phone.host.serving("panel.js", lambda _: None):
        phone.page.goto(phone.host.address)
    phone.page.evaluate("document.getAnimations().forEach((wait) => wait.finish())")
    expect(phone.page.get_by_text("scripts have not started")).to_be_visible()


def test_a_download_that_never_answers_holds_up_nothing_else_and_is_named(phone):
    phone.host.silent = "model-1.onnx"
    phone.page.add_init_script(TIMERS)
    phone.page.goto(phone.host.address)
    expect(phone.page.locator(".verdict").last).to_be_visible()
    expect(phone.page.locator("#download")).to_contain_text("Downloading")
    phone.page.evaluate("passSeconds(15)")
    expect(phone.message).to_have_text("Could not load plain: model-1.onnx stopped arriving")
    assert phone.verdicts() == ["2"]


def test_a_half_done_upload_is_named_and_the_whole_one_is_taken_up(phone, newer):
    phone.open()
    files, old_model = phone.stored(), (phone.folder / "model-1.onnx").read_bytes()
    phone.host.publish(newer)
    with phone.host.serving("model-1.onnx", lambda _: old_model):
        phone.open("Out of date")
        expect(phone.message).to_have_text(
            f"A newer export could not be loaded: model-1.onnx is incomplete, or belongs to another export. {EARLIER}"
        )
        assert phone.verdicts() == ["1", "2"]
    phone.page.tap("#retry")
    phone.reaches("Works offline")
    assert phone.verdicts() == ["3", "4"]
    assert sorted(phone.stored()) == sorted(files)


@pytest.mark.parametrize(("forbidden", "status"), [(None, "Works offline"), ("workers", ONLINE_ONLY)])
def test_a_visit_runs_the_new_export_at_once_despite_max_age_and_older_dates(phone, newer, forbidden, status):
    phone.host.cache_control = "max-age=86400"
    phone.forbid(forbidden)
    phone.open(status)
    phone.page.goto("about:blank")
    phone.host.publish(newer)
    backdate(phone.folder)
    loads = []
    phone.page.on("load", lambda page: loads.append(page))
    phone.open(status)
    assert (phone.verdicts(), len(loads)) == (["3", "4"], 1)


@pytest.mark.parametrize(("forbidden", "status"), [(None, "Works offline"), ("storage", ONLINE_ONLY)])
def test_an_open_tab_keeps_its_answer_and_offers_a_new_export_with_new_code(phone, newer_code, forbidden, status):
    phone.host.cache_control = "max-age=86400"
    phone.forbid(forbidden)
    phone.open(status)
    phone.host.publish(newer_code)
    backdate(phone.folder)
    phone.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(phone.message).to_have_text(f"There is a newer export. {EARLIER}")
    assert (phone.status.inner_text(), phone.verdicts()) == ("Out of date", ["1", "2"])
    phone.page.get_by_role("button", name="Update").tap()
    expect(phone.page).to_have_title("later robustvit")
    phone.reaches(status)
    assert phone.verdicts() == ["3", "4"]


def test_a_slow_host_delays_no_answer_and_update_waits_for_it_and_shows_its_progress(phone, newer):
    phone.open()
    phone.host.publish(newer)
    phone.page.add_init_script(TIMERS)
    phone.host.silent = "app.json"
    phone.page.goto(phone.host.address)
    phone.reaches("Works offline")
    assert phone.verdicts() == ["1", "2"]
    phone.host.speak()
    expect(phone.message).to_have_text(f"There is a newer export. {EARLIER}")

    phone.page.get_by_role("button", name="Update").tap()
    expect(phone.status).to_have_text("Updating…")
    phone.page.evaluate("passSeconds(3)")
    phone.host.silent = "model-2.onnx"
    phone.host.speak()
    expect(phone.page.locator("#download")).to_have_text(re.compile(r"Downloading the update: [\d.]+ of [\d.]+ MB"))
    assert phone.verdicts() == ["1", "2"]
    phone.host.silent = ()
    phone.host.speak()
    phone.reaches("Works offline")
    assert phone.verdicts() == ["3", "4"]


def test_an_update_on_opening_shows_its_progress_before_the_first_byte(phone, light_app):
    phone.open()
    phone.host.publish(light_app([1, 4]))
    phone.host.silent = "model-2.onnx"
    phone.page.goto(phone.host.address)
    expect(phone.page.locator("#download")).to_contain_text("Downloading the update")
    assert 0.9 < phone.page.locator("progress").evaluate("(bar) => bar.value") < 1
    phone.host.silent = ()
    phone.host.speak()
    phone.reaches("Works offline")
    assert (phone.verdicts(), phone.page.locator("#download").is_visible()) == (["1", "4"], False)


def test_after_a_rollback_a_saved_address_opens_the_app_that_the_host_has(phone, newer_code, tmp_path):
    earlier = shutil.copytree(phone.folder, tmp_path / "earlier")
    phone.open()
    phone.host.publish(newer_code)
    phone.open()
    assert (phone.page.title(), phone.page.url) == ("later robustvit", phone.host.address)
    phone.host.publish(earlier)
    code = json.loads((earlier / "app.json").read_bytes())["code"]
    phone.page.goto(f"{phone.host.address}?{code}=1700000000000")
    phone.reaches("Works offline")
    assert (phone.page.title(), phone.verdicts(), phone.message.inner_text()) == ("robustvit", ["1", "2"], "")


def test_the_app_of_the_last_release_opens_and_gives_way_to_a_new_export_and_comes_back(phone, released_app, newer):
    for app, verdicts in (released_app, ["7"]), (newer, ["3", "4"]), (released_app, ["7"]):
        phone.host.publish(app)
        phone.open()
        assert phone.verdicts() == verdicts


def test_an_app_that_its_own_worker_stored_gives_way_to_a_new_export(phone, newer):
    phone.host.cache_control = "max-age=86400"
    phone.host.publish(Path(__file__).with_name("self_storing_app"))
    backdate(phone.folder)
    phone.page.goto(phone.host.address)
    phone.page.wait_for_function("navigator.serviceWorker.controller")
    phone.host.publish(newer)
    phone.open()
    assert phone.verdicts() == ["3", "4"]
    assert len(phone.page.evaluate("caches.keys()")) == 1


def test_with_no_room_to_store_it_the_app_runs_and_does_not_claim_to_work_offline(phone):
    quota = {"origin": phone.host.address.removesuffix("/app/"), "quotaSize": 20_000}
    phone.context.new_cdp_session(phone.page).send("Storage.overrideQuotaForOrigin", quota)
    phone.open(ONLINE_ONLY)
    assert phone.in_module("store.js", "async ({ Export }) => (await Export.published()).keep()") is False
    assert (phone.status.inner_text(), phone.verdicts()) == (ONLINE_ONLY, ["1", "2"])


def test_over_https_the_app_is_installed_and_launched_with_no_host(
    playwright, chromium_options, program, newer, tmp_path
):
    def openssl(words):
        return subprocess.run([program("openssl"), *words.split()], cwd=tmp_path, check=True, capture_output=True)

    openssl("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=127.0.0.1")
    pin = base64.b64encode(hashlib.sha256(openssl("pkey -in key -pubout -outform der").stdout).digest()).decode()
    options = chromium_options | {"args": [*chromium_options["args"], f"--ignore-certificate-errors-spki-list={pin}"]}
    # Installing writes a shortcut into the home folder.
    options["env"] = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    # With a profile, as nothing can be installed from a private window.
    with (
        playwright.chromium.launch_persistent_context(tmp_path / "profile", **options, **PHONE) as context,
        visiting(context, newer, tmp_path / "site", tls) as phone,
    ):
        # Some hosts add to the pages that they serve.
        with phone.host.serving("index.html", lambda page: page.replace(b"</body>", b"<!-- hosted --></body>")):
            phone.open()
        devtools = context.new_cdp_session(phone.page)
        assert devtools.send("Page.getInstallabilityErrors") == {"installabilityErrors": []}
        manifest = devtools.send("Page.getAppManifest")["manifest"]
        assert manifest["id"] == manifest["startUrl"] == manifest["scope"] == phone.host.address
        installed = {"manifestId": manifest["id"]}
        devtools.send("PWA.install", installed)
        devtools.send("PWA.changeAppUserSettings", installed | {"displayMode": "standalone"})
        phone.host.server_close()
        with context.expect_page() as launching:
            devtools.send("PWA.launch", installed)
        launched = launching.value
        expect(launched.locator("#status")).to_have_text("Works offline")
        assert launched.locator("li:first-child .name").all_text_contents() == ["3", "4"]
        assert launched.evaluate("matchMedia('(display-mode: standalone)').matches")
        devtools.send("PWA.uninstall", installed)
