import gc
import logging
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from PIL import Image

from robustvit.results import pictures

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # A camera that shows a test pattern, to the pages that have the permission.
    "--use-fake-device-for-media-stream",
]


def pytest_collection_finish():
    """Every full collection would walk the imported libraries' objects again, for most of a second."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _blank_examples():
    """Drawing examples.png takes longer than a small evaluation, so it is blank but with `drawn_examples`."""
    draw = pictures._draw_examples
    with mock.patch.object(pictures, "_draw_examples", lambda path, *_: Image.new("RGB", (4, 4)).save(path)):
        yield draw


@pytest.fixture
def drawn_examples(_blank_examples, monkeypatch):
    monkeypatch.setattr(pictures, "_draw_examples", _blank_examples)


@pytest.fixture(scope="session")
def real_data():
    """The folder with CIFAR-10's `test_batch` and the `samples` of each real set."""
    if "ROBUSTVIT_TEST_DATA" not in os.environ:
        pytest.skip("ROBUSTVIT_TEST_DATA is not set")
    return Path(os.environ["ROBUSTVIT_TEST_DATA"])


@pytest.fixture(scope="session")
def program():
    """Gives the path of a program that .ci/run installs. Elsewhere, a test that lacks it is skipped."""

    def program(name):
        return shutil.which(name) or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} on PATH")

    return program


@pytest.fixture(scope="module")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def chromium_options(program):
    return {"executable_path": program("chromium"), "args": CHROMIUM_FLAGS}


@pytest.fixture(scope="module")
def browser(chromium_options, playwright):
    """Playwright's handle on the system's Chromium, headless."""
    with playwright.chromium.launch(**chromium_options) as launched:
        yield launched


@pytest.fixture(autouse=True)
def _messages_reach_caplog():
    """The command line gives the package's logger a handler of its own, which must not outlive a test."""
    yield
    logger = logging.getLogger("robustvit")
    logger.handlers, logger.propagate = [], True
