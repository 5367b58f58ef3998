"""The guide to auditing a deployed model, followed against a server that speaks both of its protocols."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import robustvit
from robustvit.results.store import read_report
from tests.manual import follow


class Handler(BaseHTTPRequestHandler):
    """A hat is darker than level 114.5."""

    def do_GET(self):
        self.send({"inputs": [{"name": "photo", "datatype": "UINT8", "shape": [-1, 8, 8, 3]}]})

    def do_POST(self):
        body, is_png = self.rfile.read(int(self.headers["Content-Length"])), self.path == "/classify"
        pixels = Image.open(BytesIO(body)) if is_png else json.loads(body)["inputs"][0]["data"]
        names = ["hat" if image.mean() < 114.5 else "shoe" for image in np.reshape(pixels, (-1, 8 * 8 * 3))]
        self.send({"label": names[0], "outputs": [{"name": "label", "shape": [len(names)], "data": names}]})

    def send(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def address():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_a_server_and_a_function_lose_just_the_images_within_eps_of_the_boundary(tmp_path, monkeypatch, address):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("robustvit.results.pictures._save", lambda *_: None)
    parts = {"train": (range(10, 80, 10), range(160, 230, 10)), "test": ((90, 113), (116, 140))}
    for part, classes in parts.items():
        for name, levels in zip(["hat", "shoe"], classes, strict=True):
            Path("photos", part, name).mkdir(parents=True)
            for level in levels:
                Image.new("RGB", (8, 8), (level,) * 3).save(f"photos/{part}/{name}/{level}.png")
    for seed, run in enumerate(["runs/mine", "runs/other"]):
        robustvit.fit("wrn_10_1", "photos", objective="nat", trainer={"max_steps": 1}, seed=seed, out=run)

    def edit(text):
        text = text.replace("localhost:8080", address).replace("resolution 128", "resolution 8 --max_queries 200")
        return text.replace("--access scores", "--access scores --max_queries 20")

    follow("docs/deployed.md", {}, edit)
    reports = {folder.name: read_report(folder) for folder in Path("audit").iterdir()}
    assert [(reports[name].clean_accuracy, reports[name].robust_accuracy) for name in ("labels", "service")] == [
        (1, 0.5)
    ] * 2
    assert reports["corruptions"].summary["generated"]
    assert (len(reports["scores"].surrogates), reports["hat"].target, reports["hat"].samples) == (1, "hat", 2)
