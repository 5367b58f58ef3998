"""The command line. Each verb is a module with `run(argv)`, imported only when it is asked for."""

import argparse
import io
import logging
import sys
from importlib import import_module
from typing import NoReturn

from robustvit import __version__
from robustvit.errors import InputError, is_out_of_memory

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
    if argv is None and isinstance(sys.stdout, io.TextIOWrapper):
        # The locale's encoding may lack the letters of a class or a path.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        import_module(f"robustvit.commands.{verb}").run(words[1:])
    except (InputError, OSError) as error:
        _refuse(verb, str(error))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _refuse(verb, f"out of memory: lower {_MEMORY_FLAGS[verb]}" if verb in _MEMORY_FLAGS else "out of memory")
    except KeyboardInterrupt:
        sys.exit(130)


def _refuse(verb: str, message: str) -> NoReturn:
    print(f"robustvit {verb}: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(2)


def _show_messages() -> None:
    logger = logging.getLogger("robustvit")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
