"""Following a page of the manual as its reader would."""

import re
import runpy
import shlex
from pathlib import Path

from robustvit.commands import main

ROOT = Path(__file__).parents[1]
# What cuts each verb down to a size for tests. Later flags win.
CUT_DOWN = {
    "fit": "--config configs/smoke.yaml --wandb.mode=disabled",
    "evaluate": "--samples 4",
    "export": "--samples 4",
    "report": "",
    "reproduce": "--scale smoke --method pgd --wandb.mode=disabled",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def follow(page, cut_down, edit=str):
    """Save each block whose first line names a file, and run the commands. Both go through `edit`."""
    for block in map(edit, blocks(page, "(?:python|yaml)")):
        Path(re.match(r"# (\S+)", block)[1]).write_text(block)
    for program, first, *rest in map(shlex.split, edit("".join(blocks(page, "sh"))).splitlines()):
        if program == "python":
            runpy.run_path(first, run_name="__main__")
        else:
            main([first, *rest, *cut_down.get(first, "").split()])
