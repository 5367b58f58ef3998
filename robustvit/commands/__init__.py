"""The command line. Each verb is a module with `run(argv)`, imported only when it is asked for."""

import argparse
import errno
import io
import logging
import os
import sys
import warnings
from importlib import import_module
from typing import Any

from tqdm import tqdm

from robustvit import __version__
from robustvit.config.user_code import keeps_working_directory
from robustvit.errors import InputError, is_out_of_memory
from robustvit.text import printable

log = logging.getLogger("robustvit")
VERBS = {
    "demo": "train a small ViT on the bundled digits three ways, and attack each",
    "preview": "show what each eps does to your own photos",
    "fit": "train a model",
    "evaluate": "measure a model's accuracy under attack, noise or shift",
    "compare": "say whether one evaluation's model is better than another's, image by image",
    "certify": "prove L2 radii by randomized smoothing, and attack the smoothed model",
    "reproduce": "run and show the papers' tables and figures, or a table of your own",
    "prepare": "pack the weights and data of an experiment or table, for a machine with no network",
    "sweep": "run a W&B sweep file's grid or random search, with no account",
    "report": "write one HTML page about a folder of runs",
    "export": "write a model as ONNX, as a torch.export program, or as a phone app",
    "predict": "classify image files",
    "bench": "measure speed against the usual tools",
}
_MEMORY_FLAGS = {
    "fit": "--data.batch_size, --data.size or --model.image_size",
    "evaluate": "--batch_size or --attack_resolution",
    "certify": "--batch_size or --attack_resolution",
    "export": "--samples",
    "bench": "--batch_size",
}


def main(argv: list[str] | None = None) -> None:
    words = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="robustvit",
        description="Train vision transformers to resist adversarial attacks, and measure honestly whether they do.",
        epilog="`robustvit VERB --help` lists a verb's flags.",
    )
    parser.add_argument("--version", action="version", version=f"robustvit {__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for verb, summary in VERBS.items():
        verbs.add_parser(verb, help=summary)
    verb = parser.parse_args(words[:1] or ["--help"]).verb

    _show_messages()
    if argv is None:
        _own_the_process()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            import_module(f"robustvit.commands.{verb}").run(words[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if (reason := _refusal(error, verb)) is None:
            raise
        log.error("robustvit %s: %s", verb, reason)
        sys.exit(2)


def _refusal(error: Exception, verb: str) -> str | None:
    """The line for a failure that the user can mend. Any other is a fault, and keeps its traceback."""
    if full := _full_disk(error):
        return full
    if is_out_of_memory(error):
        return f"out of memory: lower {_MEMORY_FLAGS[verb]}" if verb in _MEMORY_FLAGS else "out of memory"
    return str(error) if isinstance(error, InputError | OSError) else None


def _full_disk(error: BaseException | None) -> str | None:
    """Libraries wrap the system's error in their own, or only quote its words."""
    while error is not None:
        for words in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)):
            if words in str(error):
                place = f" for {error.filename}" if isinstance(error, OSError) and error.filename else ""
                return f"the disk has no room{place} ({words}): free some, and run the command again"
        error = error.__cause__ or error.__context__
    return None


class _Terminal(logging.Handler):
    """Every log line, warning and refusal passes here, where a user's names lose their power over the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        # Above any progress bar.
        tqdm.write(printable(record.getMessage()), sys.stderr)


def _show_messages() -> None:
    log.handlers = [_Terminal()]
    log.setLevel(logging.INFO)
    log.propagate = False


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    log.warning("Warning: %s", message)


def _own_the_process() -> None:
    keeps_working_directory.set(True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The locale's encoding may lack the letters of a class or a path.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
