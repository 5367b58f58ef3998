"""Debian's Firefox and WebKitGTK, driven by WebDriver's commands, as Playwright needs builds of its own."""

import http.client
import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial

SECONDS = 120
CAPABILITIES = {"timeouts": {"script": 1000 * SECONDS}}
# No name is looked up, so Firefox cannot call its makers. The rest saves processes.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtabpage.enabled": False,
    "fission.autostart": False,
}


class Engine:
    def __init__(self, navigate, execute):
        self.navigate, self.execute = navigate, execute

    def visit(self, address):
        self.navigate(url=address)

    def run(self, function, *arguments):
        return self.execute(script=f"return ({function})(...arguments)", args=arguments)


@contextmanager
def firefox(path, profile):
    """Its Marionette protocol carries the commands as JSON, each after its length and a colon."""
    port = free_port()
    preferences = FIREFOX_PREFERENCES | {"marionette.port": port}
    lines = [f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items()]
    (profile / "user.js").write_text("".join(lines))

    def receive():
        length = b"".join(iter(lambda: stream.read(1) or b":", b":"))
        return json.loads(stream.read(int(length)))

    def send(command, **body):
        message = json.dumps([0, 1, f"WebDriver:{command}", body]).encode()
        connection.sendall(b"%d:%b" % (len(message), message))
        *_, error, result = receive()
        assert error is None, error
        return result.get("value")

    with running(path, "--headless", "--marionette", "--no-remote", "--profile", profile):
        eventually(lambda: is_listening(port), True)
        with socket.create_connection(("127.0.0.1", port), SECONDS) as connection, connection.makefile("rb") as stream:
            receive()
            send("NewSession", **CAPABILITIES)
            yield Engine(partial(send, "Navigate"), partial(send, "ExecuteScript", sandbox=None))


@contextmanager
def webkit(driver, xvfb):
    """Its driver takes the commands over HTTP, and its browser needs a screen."""
    port = free_port()

    def send(method, path, **body):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=SECONDS)) as connection:
            connection.request(method, path, json.dumps(body))
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    with ExitStack() as stack:
        screen = stack.enter_context(running(xvfb, "-displayfd", "1", stdout=subprocess.PIPE, text=True))
        display = {"DISPLAY": f":{screen.stdout.readline().strip()}", "GDK_BACKEND": "x11"}
        # Without a GPU, compositing costs more than the app does.
        display["WEBKIT_DISABLE_COMPOSITING_MODE"] = "1"
        stack.enter_context(running(driver, f"--port={port}", env=os.environ | display))
        eventually(lambda: is_listening(port), True)
        session = "/session/" + send("POST", "/session", capabilities={"alwaysMatch": CAPABILITIES})["sessionId"]
        stack.callback(send, "DELETE", session)
        yield Engine(partial(send, "POST", f"{session}/url"), partial(send, "POST", f"{session}/execute/sync"))


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(read, expected, seconds=SECONDS):
    end = time.monotonic() + seconds
    while (found := read()) != expected and time.monotonic() < end:
        time.sleep(0.5)
    assert found == expected, found
