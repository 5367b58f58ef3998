"""One task of a two-node job, which trains with each objective in turn. Starting a process takes longer than a run."""

import os
import sys
from pathlib import Path

import torch

import robustvit
from tests import tiny
from tests.training.witness import Witness

if __name__ == "__main__":
    for objective in sys.argv[2:]:
        folder = Path(sys.argv[1], objective)
        folder.mkdir(exist_ok=True)
        settings = {"objective": objective, "data__validation_images": 23, "trainer__num_nodes": 2}
        tiny.train(folder / "run", "cnn", extra=[Witness(folder)], **settings)

    # From Python, and with no folder given.
    os.chdir(sys.argv[1])
    torch.manual_seed(0)
    model, data = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 10)), tiny.batch(40)
    trainer = {"num_nodes": 2, "accelerator": "cpu", "max_epochs": 2, "logger": False}
    run = robustvit.fit(model, data, objective="fgsm", batch_size=8, trainer=trainer)
    torch.save((str(run.folder), model.state_dict()), f"python{os.environ['SLURM_PROCID']}.pt")
