"""Evaluations and certificates of earlier formats."""

import json
import shlex
from typing import Any

from robustvit.threats.fraction import Fraction

Plain = dict[str, Any]
# Before format 3, only these warnings, known by how they start, said that a figure was not sound.
_NO_SOUND_GRADIENT, _MASKED, _ESCALATED = "No sound gradient could be found", "Gradients are masked", "Pass-through-"


def report(plain: Plain) -> Plain:
    """Formats 1 and 2. The classes' figures that format 1 lacks are in its rows."""
    if plain["format"] == 1:
        plain = plain | {"command": _command(plain)}
    return part(_with_sampling(plain))


def certificate(plain: Plain) -> Plain:
    """Format 1."""
    return _with_sampling(plain)


def part(plain: Plain) -> Plain:
    """Format 1 of a finished chunk."""
    warnings = plain.get("warnings", [])
    is_escalated = any(each.startswith(_ESCALATED) for each in warnings)
    start = _NO_SOUND_GRADIENT if is_escalated else _MASKED
    return plain | {"inconclusive": [each for each in warnings if each.startswith(start)]}


def request(plain: Plain) -> Plain:
    """Format 1. Its first release cropped all photos in one way, and recorded neither the crop nor any outputs."""
    crop = {key: value for key, value in (plain.get("crop") or {}).items() if key != "mean"}
    request = {key: value for key, value in plain.items() if key != "outputs"}
    request |= {"crop": crop or None, "sampling": "balanced"}
    if "sigma" in plain:
        # A certification hashed the images in one way alone, and took its outputs on other ones.
        request["pixels"] = request.pop("images")
    elif plain.get("outputs"):
        request["outputs"] = {"mean": plain["outputs"], "deviation": 0.0, "device": None}
    return request


def _with_sampling(plain: Plain) -> Plain:
    """Every sample had equal shares of the classes, and its command must now say so."""
    took_all = any("samples were asked for" in each for each in plain["warnings"])
    if took_all or " --samples=" not in plain["command"]:
        return plain
    return plain | {"sampling": "balanced", "command": f"{plain['command']} --sampling=balanced"}


def _command(plain: Plain) -> str:
    """It cannot give --shifted_root or a file in --model.pretrained, and takes a factory for a model's name."""
    source, threat = plain["source"], plain["threat"]
    flags = {"checkpoint": source["checkpoint"]} if source["checkpoint"] else {"model.name": source["model"]}
    flags |= {"suite": plain["suite"], "data.name": source["data"], "data.root": source["root"]}
    if threat:
        flags |= {"threat.norm": threat["norm"], "threat.eps": str(Fraction(threat["eps"]))}
        if curve := [eps for eps in plain["curve"] if Fraction(eps) != threat["eps"]]:
            flags["curve"] = f"[{','.join(curve)}]"
    flags |= {"attack_resolution": source["resolution"], "samples": plain["samples"]}
    flags |= {"batch_size": source["batch_size"], "seed": plain["seed"]}
    if (repeats := max((len(each["repeats"]) for each in plain["attack_details"].values()), default=1)) > 1:
        flags["repeats"] = repeats
    if source["reit"] == "off":
        flags["reit"] = "null"
    elif source["reit"]:
        flags |= {f"reit.{key}": json.dumps(value).strip('"') for key, value in source["reit"].items()}
    return shlex.join(["robustvit", "evaluate", *(f"--{key}={value}" for key, value in flags.items() if value)])
