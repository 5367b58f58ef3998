import pytest

from robustvit.export import runtime
from robustvit.specs.errors import InputError


def test_a_local_copy_needs_no_download(web_runtime, tmp_path, monkeypatch):
    package = next(runtime.cache_folder().glob(f"onnxruntime-web-{runtime.VERSION}.tgz"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(runtime, "URL", (tmp_path / "absent.tgz").as_uri())
    assert runtime.runtime_files(package) == web_runtime
    assert web_runtime["runtime/ort-wasm-simd-threaded.wasm"].startswith(b"\0asm")


def test_another_package_is_refused_and_never_cached(tmp_path, monkeypatch):
    package = tmp_path / "other.tgz"
    package.write_bytes(b"something else")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="is not the npm package"):
        runtime.runtime_files(package)
    for url, cause in {package: "altered", tmp_path / "absent.tgz": "No such file"}.items():
        monkeypatch.setattr(runtime, "URL", url.as_uri())
        with pytest.raises(InputError, match=f"{cause}.*--runtime"):
            runtime.runtime_files()
    assert not (tmp_path / "cache").exists()
