"""One task of a two-node job, which makes many runs in turn. Starting a process takes longer than a run."""

import os
import sys

import torch

import robustvit
from robustvit.commands import main
from tests import tiny

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    for flags in sys.argv[2:]:
        main(["fit", *flags.split()])

    # From Python and with no folder given: a class of the user's own, and a library's. Each has a weight it never uses.
    torch.manual_seed(0)
    own, data = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 10)), tiny.batch(40)
    library = tiny.classifier()
    trainer = {"num_nodes": 2, "accelerator": "cpu", "max_epochs": 1, "logger": False, "limit_val_batches": 1}
    for name, (model, network) in {"own": (own, own), "library": (library, library.backbone)}.items():
        network.unused = torch.nn.Parameter(torch.ones(1))
        run = robustvit.fit(model, data, objective="fgsm", batch_size=18, trainer=trainer)
        torch.save((str(run.folder), network.state_dict()), f"{name}{os.environ['SLURM_PROCID']}.pt")

    # With no labels, the head is such a weight.
    run = robustvit.fit(tiny.classifier(), data[0], objective="fare", batch_size=18, trainer=trainer)
    torch.save((str(run.folder), run.model.state_dict()), f"fare{os.environ['SLURM_PROCID']}.pt")
