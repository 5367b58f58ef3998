"""A static host that can misbehave, and a phone's browser that visits the app there."""

import json
import shutil
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

NAMES = [f"<img src=x onerror=alert({digit})> é" for digit in range(10)]
PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
FORBIDDING = {
    "workers": "if (navigator.serviceWorker) navigator.serviceWorker.register = () => Promise.reject('forbidden')",
    # As on a host with no https.
    "storage": "delete Navigator.prototype.serviceWorker, delete Crypto.prototype.subtle, delete window.caches",
}


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.server.is_down:
            return
        if self.path.partition("?")[0].endswith(self.server.silent):
            self.server.speaking.wait()
        with suppress(OSError):
            super().do_GET()

    def end_headers(self):
        self.send_header("Cache-Control", self.server.cache_control)
        super().end_headers()

    def log_message(self, *_):
        pass


class Host(ThreadingHTTPServer):
    """Serves an app from a subfolder. Requests for the files in `silent` wait for `speak`."""

    is_down = False

    def __init__(self, site, tls=None):
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=site))
        self.folder, self.cache_control, self.silent, self.speaking = site / "app", "no-cache", (), threading.Event()
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/app/"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def publish(self, app):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(app, self.folder, copy_function=shutil.copy)

    @contextmanager
    def down(self):
        """For a while, it drops every connection."""
        self.is_down = True
        yield
        self.is_down = False

    def speak(self):
        """Answer the requests that wait. Later ones for the files in `silent` wait again."""
        waiting, self.speaking = self.speaking, threading.Event()
        waiting.set()

    def server_close(self):
        self.speaking.set()
        self.shutdown()
        super().server_close()

    def gallery(self):
        return json.loads((self.folder / "app.json").read_bytes())["gallery"]["examples"]

    @contextmanager
    def serving(self, name, change):
        """For a while, a file has the bytes that `change` makes of it, or is absent if that gives None."""
        (path,) = self.folder.glob(f"**/{name}")
        content = path.read_bytes()
        path.unlink()
        if (changed := change(content)) is not None:
            path.write_bytes(changed)
        yield
        path.write_bytes(content)


class Phone:
    def __init__(self, context, host):
        self.context, self.host, self.folder, self.page = context, host, host.folder, context.new_page()
        self.status, self.message = self.page.locator("#status"), self.page.locator("#message")
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error))

    def forbid(self, what):
        if what:
            self.page.add_init_script(FORBIDDING[what])

    def open(self, status="Works offline"):
        self.page.goto(self.host.address)
        self.reaches(status)

    def reaches(self, status):
        expect(self.status).to_have_text(status)
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")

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

    def select(self, label):
        """A tap on the option that is chosen already would start no work to wait for."""
        if not self.page.is_checked(label):
            self.tap(label)

    def answer(self, panel=0):
        card = self.page.locator(".panel").nth(panel)
        shares = [float(share.rstrip("%")) / 100 for share in card.locator(".share").all_inner_texts()]
        return card.locator(".name").all_text_contents(), shares

    def verdicts(self):
        """Each model's first answer."""
        return self.page.locator(".panel li:first-child .name").all_text_contents()

    def canvas(self, selector=".photo", panel=0):
        read = "canvas => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.join()"
        pixels = np.array(self.page.locator(selector).nth(panel).evaluate(read).split(","), int)
        return pixels.reshape(round((len(pixels) / 4) ** 0.5), -1, 4)

    def stored(self):
        """The names of the files in all caches."""
        return self.page.evaluate("""async () => {
            const list = async (name) => (await caches.open(name)).keys();
            const stores = await Promise.all((await caches.keys()).map(list));
            return stores.flat().map(({ url }) => new URL(url).pathname.split("/").pop());
        }""")

    def in_module(self, name, function, *arguments):
        """Call a JavaScript function with one of the app's modules, and the arguments."""
        module = f"import(new URL('{name}', document.querySelector('script').src))"
        return self.page.evaluate(f"async (values) => ({function})(await {module}, ...values)", list(arguments))


@contextmanager
def visiting(context, app, site, tls=None):
    """A new tab on a new host. Nothing may go uncaught, and nothing may be sent, or asked of another address."""
    requests = []
    with Host(site, tls) as host:
        host.publish(app)
        phone = Phone(context, host)
        phone.page.on("request", lambda request: requests.append(request))
        with phone.page:
            yield phone
    assert not phone.errors, phone.errors
    allowed = host.address, f"blob:{host.address.removesuffix('app/')}"
    assert all(request.method == "GET" and request.url.startswith(allowed) for request in requests)


def top_three(logits, names=NAMES, within=0.002):
    """What `Phone.answer` should give."""
    shares, classes = logits[0].softmax(0).topk(3)
    return [names[at] for at in classes], pytest.approx(shares.tolist(), abs=within)
