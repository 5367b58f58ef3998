import hashlib
import io
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from robustvit.data import known
from robustvit.data.archives import cache_folder, download
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError


@pytest.fixture
def server(tmp_path, save_classes):
    """A loopback server with a very small ImageNette. `publish(format)` gives its address and md5."""
    for part in ("train", "val"):
        save_classes(tmp_path / "site/set/imagenette2" / part, ["n01440764", "n03888257"], count=3)

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.requests.append(self.path)

    def publish(format="gztar"):
        archive = Path(shutil.make_archive(tmp_path / "site/archive", format, tmp_path / "site/set"))
        return f"http://127.0.0.1:{server.server_port}/{archive.name}", hashlib.md5(archive.read_bytes()).hexdigest()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as server:
        server.requests, server.publish = [], publish
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("format", ["gztar", "zip"])
def test_jobs_that_start_together_share_one_download(server, monkeypatch, format):
    url, md5 = server.publish(format)
    monkeypatch.setattr(known, "KNOWN_SETS", [replace(known.known_set("imagenette"), url=url, md5=md5)])
    (cache_folder() / ".partial-imagenette-killed").mkdir(parents=True)
    with ThreadPoolExecutor(4) as pool:
        datasets = list(pool.map(open_dataset, [DataSpec("imagenette")] * 4))
    assert [dataset.test.labels.tolist() for dataset in datasets] == [[0, 0, 0, 9, 9, 9]] * 4
    assert len(server.requests) == 1
    assert not list(cache_folder().glob(".partial*"))


def test_a_failed_download_leaves_nothing_and_can_be_tried_again(server):
    url, md5 = server.publish()
    with pytest.raises(InputError, match=r"cut short or altered.*--data\.root"):
        download("set", url, "0" * 32)
    with pytest.raises(InputError, match=r"404.*--data\.root"):
        download("set", url + ".missing", md5)
    assert not [path for path in cache_folder().iterdir() if path.is_dir()]
    assert (download("set", url, md5) / "imagenette2/val").is_dir()


def test_a_tar_unpacks_on_a_python_whose_tarfile_has_no_filter(server, monkeypatch):
    extractall = tarfile.TarFile.extractall

    def as_in_python_3_11_3(self, path=".", members=None, *, numeric_owner=False):
        extractall(self, path, members, numeric_owner=numeric_owner)

    monkeypatch.setattr(tarfile.TarFile, "extractall", as_in_python_3_11_3)
    assert len(list(download("set", *server.publish()).rglob("*.png"))) == 12


@pytest.mark.parametrize(("name", "kind"), [("../../stray", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)])
def test_a_tar_gives_only_plain_files_inside_its_folder(server, tmp_path, name, kind):
    member, archive = tarfile.TarInfo(name), tmp_path / "site/odd.tar"
    member.type, member.linkname = kind, str(tmp_path)
    with tarfile.open(archive, "w") as members:
        members.addfile(member, io.BytesIO())
    with pytest.raises(InputError, match="no plain file inside the archive"):
        download("set", f"http://127.0.0.1:{server.server_port}/odd.tar", hashlib.md5(archive.read_bytes()).hexdigest())
    assert {path.name for path in cache_folder().iterdir()} <= {"set.lock"}
