import os
from pathlib import Path

import pytest
import torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder with CIFAR-10's `test_batch` and the `samples` of each real set."""
    if "ROBUSTVIT_TEST_DATA" not in os.environ:
        pytest.skip("ROBUSTVIT_TEST_DATA is not set")
    return Path(os.environ["ROBUSTVIT_TEST_DATA"])
