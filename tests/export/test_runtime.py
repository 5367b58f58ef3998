import pytest

from robustvit.errors import InputError
from robustvit.export import runtime

FILE = f"onnxruntime-web-{runtime.VERSION}.tgz"


@pytest.mark.slow
def test_a_local_copy_needs_no_download(web_runtime, tmp_path, monkeypatch):
    package = runtime.cache_folder() / FILE
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert runtime.runtime_files(package) == web_runtime
    assert web_runtime["runtime/ort-wasm-simd-threaded.wasm"].startswith(b"\0asm")


def test_another_package_is_refused(tmp_path):
    (tmp_path / FILE).write_bytes(b"something else")
    with pytest.raises(InputError, match="is not the npm package"):
        runtime.runtime_files(tmp_path / FILE)


@pytest.mark.parametrize(
    ("npm", "cause"),
    [(None, "not installed"), (f"echo other >{FILE}", "altered"), ("echo no route >&2; exit 1", "no route")],
)
def test_a_failed_download_names_the_way_out_and_is_never_cached(tmp_path, monkeypatch, npm, cause):
    if npm:
        (tmp_path / "npm").write_text(f"#!/bin/sh\n{npm}\n")
        (tmp_path / "npm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.raises(InputError, match=f"{cause}.*--runtime"):
        runtime.runtime_files()
    assert not list(tmp_path.glob("cache/robustvit/*"))
