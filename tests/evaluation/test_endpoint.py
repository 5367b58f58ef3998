"""Models behind the Open Inference Protocol: a real MLServer, and a server that misbehaves."""

import json
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import urllib3
from PIL import Image

import robustvit
from robustvit import InputError
from robustvit.commands import main
from robustvit.models import endpoint
from robustvit.results.store import read_report

GENERATOR = torch.Generator().manual_seed(0)
WEIGHT, IMAGES = torch.randn(48, 3, generator=GENERATOR), torch.randint(256, (24, 3, 4, 4), generator=GENERATOR) / 255
OPTIONS = {"eps": 16 / 255, "max_queries": 60}


def scores(images):
    return (images.flatten(1) - 0.5) @ WEIGHT


LABELS = scores(IMAGES).argmax(1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@pytest.fixture
def mlserver(program, tmp_path):
    """The models' URL. `scores` does not describe its input, and `labels` takes bytes with their channels last."""
    described = {"scores": [], "labels": [{"name": "photo", "datatype": "UINT8", "shape": [-1, 4, 4, 3]}]}
    for name, inputs in described.items():
        (tmp_path / name).mkdir()
        shutil.copy(Path(__file__).with_name("served.py"), tmp_path / name)
        settings = {"name": name, "implementation": "served.Linear", "inputs": inputs}
        (tmp_path / name / "model-settings.json").write_text(json.dumps(settings))
    ports = {"http_port": free_port(), "grpc_port": free_port()}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "metrics_endpoint": None, "debug": False, **ports}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    np.save(tmp_path / "weight.npy", WEIGHT.numpy())
    url = f"http://127.0.0.1:{ports['http_port']}/v2/models"
    with subprocess.Popen([program("mlserver"), "start", "."], cwd=tmp_path) as server:
        try:
            waiting = urllib3.Retry(300, status_forcelist=[400, 404], backoff_factor=0.1, backoff_max=0.3)
            for name in described:
                urllib3.request("GET", f"{url}/{name}/ready", retries=waiting)
            yield url
        finally:
            server.kill()


@pytest.mark.slow
def test_mlserver_gives_the_figures_of_the_same_model_as_a_function(mlserver, tmp_path, capsys):
    counts = tmp_path / "count.txt"
    report = robustvit.evaluate(f"{mlserver}/scores/infer", IMAGES, LABELS, access="scores", **OPTIONS)
    assert report.query_curve == robustvit.evaluate(scores, IMAGES, LABELS, access="scores", **OPTIONS).query_curve
    assert report.robust_accuracy < report.clean_accuracy == 1
    assert report.queries == np.loadtxt(counts).sum()

    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (folder := tmp_path / "photos" / "abc"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()).save(folder / f"{number}.png")
    flags = f"--model.url {mlserver}/labels --access labels --max_queries 60 --eps 16/255 --data.name folder"
    command = ["evaluate", *flags.split(), "--data.root", str(tmp_path / "photos"), "--out", str(tmp_path / "out")]
    counts.unlink()
    main([*command, "--dry_run"])
    assert "at most 1,440 images" in capsys.readouterr().out
    assert not counts.exists()
    main(command)
    served = read_report(tmp_path / "out")
    assert served.robust_accuracy < served.clean_accuracy == 1
    assert served.queries == np.loadtxt(counts).sum()
    assert "labels only, 60 queries an image" in capsys.readouterr().out


class Handler(BaseHTTPRequestHandler):
    """It answers as the server's `fault` says for the n-th inference: with a status, by stalling, or with outputs."""

    def do_GET(self):
        self.send(200, {"inputs": self.server.inputs})

    def do_POST(self):
        (sent,) = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
        self.server.seen.append((self.path, self.headers["Authorization"], sent["shape"]))
        fault, values = self.server.fault(len(self.server.seen)), scores(torch.tensor(sent["data"]).view(-1, 48))
        if fault == "stall":
            time.sleep(0.7)
        elif isinstance(fault, int):
            self.send(fault, {"error": f"refused {self.headers['Authorization']}"})
        else:
            outputs = fault or [{"name": "scores", "shape": values.shape, "data": values.flatten().tolist()}]
            self.send(200, {"outputs": outputs})

    def send(self, status, body):
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(endpoint, "RETRIES", endpoint.RETRIES.new(backoff_factor=0.001))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.seen, served.inputs, served.fault = [], [], lambda _: None
        served.url = f"http://127.0.0.1:{served.server_port}/v2/models/m"
        threading.Thread(target=served.serve_forever, args=[0.01]).start()
        yield served
        served.shutdown()


def evaluate(server, **options):
    return robustvit.evaluate(server.url, IMAGES, LABELS, access="scores", **OPTIONS | options)


def test_timeouts_limits_and_errors_are_tried_again(server, monkeypatch):
    expected = evaluate(server)
    monkeypatch.setattr(endpoint, "TIMEOUT", 0.5)
    server.seen, server.fault = [], {3: 429, 4: 503, 5: 500, 20: "stall"}.get
    assert evaluate(server) == expected


def test_a_server_that_stays_down_stops_the_job_and_never_shows_the_token(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTVIT_TOKEN", "s3cret\n")
    server.fault = lambda number: 503 if number > 10 else None
    with pytest.raises(InputError, match=r"answered 503: .*refused Bearer \.\.\.") as refusal:
        evaluate(server, out=tmp_path)
    assert len(server.seen) == 10 + 7
    assert not (tmp_path / "report.json").exists()
    server.fault = lambda _: None
    evaluate(server, out=tmp_path)
    assert {token for _, token, _ in server.seen} == {"Bearer s3cret"}
    assert not any(
        b"s3cret" in each for each in [str(refusal.value).encode(), *map(Path.read_bytes, tmp_path.iterdir())]
    )


def test_images_follow_no_redirect_and_no_proxy(server, monkeypatch):
    # Through a proxy, the path would be the whole URL.
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v2/models/m"))
    monkeypatch.delenv("no_proxy", raising=False)
    server.fault = lambda _: 307
    with pytest.raises(InputError, match="answered 307"):
        evaluate(server)
    assert [path for path, *_ in server.seen] == ["/v2/models/m/infer"]


@pytest.mark.parametrize("shape", [[1, 3, 4, 4], [3, 4, 4]])
def test_a_server_with_no_batches_gets_one_image_at_a_time(server, shape):
    server.inputs = [{"name": "x", "datatype": "FP32", "shape": shape}]
    report = evaluate(server, max_queries=10)
    assert (report.clean_accuracy, [sent for *_, sent in server.seen]) == (1, [shape] * report.queries)


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ([{"name": "a", "shape": [8, 3], "data": [0.5]}], "the reply of .* is damaged"),
        ([{"name": "a", "shape": [2, 3], "data": [0.5] * 6}], r"shape \(2, 3\) for 8 images"),
        ([{"name": name, "shape": [8, 2], "data": [each] * 16} for name, each in [("p", 0.5), ("top", 1)]], "pick"),
    ],
)
def test_a_reply_of_the_wrong_shape_is_named(server, outputs, cause):
    server.fault = lambda _: outputs
    with pytest.raises(InputError, match=cause):
        evaluate(server)


@pytest.mark.parametrize("ending", ["/v2/models/m?key=s3cret", "/predict"])
def test_a_url_with_a_secret_or_no_model_is_refused_unread(server, ending):
    server.url = server.url.replace("/v2/models/m", ending)
    with pytest.raises(InputError, match="the model's URL") as refusal:
        evaluate(server)
    assert "s3cret" not in str(refusal.value)
