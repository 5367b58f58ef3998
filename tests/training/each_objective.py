"""One task of a two-node job, which trains with each objective in turn. Starting a process takes longer than a run."""

import sys
from pathlib import Path

from tests import tiny
from tests.training.witness import Witness

if __name__ == "__main__":
    for objective in sys.argv[2:]:
        folder = Path(sys.argv[1], objective)
        folder.mkdir(exist_ok=True)
        settings = {"objective": objective, "data__validation_images": 23, "trainer__num_nodes": 2}
        tiny.train(folder / "run", "cnn", extra=[Witness(folder)], **settings)
