"""What a report of format 1 lacks, worked out from what it holds."""

from typing import Any

from robustvit.results.command import command_line
from robustvit.results.report import Report
from robustvit.threats.fraction import Fraction


def former_command(report: Report) -> str:
    """It cannot give --shifted_root or a file in --model.pretrained, and takes a factory for a model's name."""
    source = report.source
    checkpoint = source["checkpoint"]
    flags: dict[str, Any] = {"checkpoint": checkpoint} if checkpoint else {"model.name": source["model"]}
    flags |= {"suite": report.suite, "data.name": source["data"], "data.root": source["root"]}
    if report.threat:
        flags["threat"] = {"norm": report.threat.norm, "eps": Fraction(report.threat.eps)}
        flags["curve"] = [eps for eps in report.curve if Fraction(eps) != report.threat.eps]
    flags |= {"attack_resolution": source["resolution"], "samples": report.samples, "batch_size": source["batch_size"]}
    flags |= {"seed": report.seed, "repeats": report.repeats > 1 and report.repeats, "reit": source["reit"]}
    switched_off = {"reit": None} if source["reit"] == "off" else {}
    return command_line({key: value for key, value in flags.items() if value} | switched_off)
