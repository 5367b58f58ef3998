"""A run of release aa533b8 or 7a0e333 has no run.json. Its facts are worked out from its config and its metrics."""

from math import inf
from typing import Any


def run_facts(config: dict[str, Any], rows: list[dict[str, str]]) -> dict[str, Any]:
    """The fields of run.json that a config does not state. `rows` are those of metrics.csv."""
    model, data, trainer = config["model"], config["data"], config["trainer"]
    threat = {key: config["objective"][key] for key in ("norm", "eps")} | (config.get("threat") or {})
    steps = int(float(rows[-1]["step"])) + 1 if rows else 0
    return {
        # Beside a factory, the name is a default that was not used.
        "model": f"own:{model['factory'].rpartition('.')[2]}" if model.get("factory") else model["name"],
        "generated": bool(data.get("stand_ins"))
        and data.get("root") is None
        and data["name"] not in ("digits", "given"),
        "threat": threat | {"resolution": data.get("size")},
        "steps": steps,
        "planned_steps": None if trainer["max_steps"] in (-1, None) else trainer["max_steps"],
        "finished": bool(rows) and _is_finished(trainer, rows, steps),
        "working_directory": None,
    }


def _is_finished(trainer: dict[str, Any], rows: list[dict[str, str]], steps: int) -> bool:
    epoch = int(float(rows[-1]["epoch"])) + 1
    most_epochs, most_steps = (
        inf if trainer[key] in (-1, None) else trainer[key] for key in ("max_epochs", "max_steps")
    )
    if trainer["limit_val_batches"] == 0:
        # Only every so many steps were logged, so the last step need not have been.
        return min(most_steps, most_epochs * steps / epoch) - steps < trainer["log_every_n_steps"]
    # The final weights were always validated.
    validated = any(row.get("val/clean_accuracy") for row in rows if row["epoch"] == rows[-1]["epoch"])
    return validated and (epoch >= most_epochs or steps >= most_steps)
