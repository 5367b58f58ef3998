"""The header of a checkpoint of format 1 or 2, as format 3 has it. Those had no model card."""

from typing import Any

from robustvit.migrations import split
from robustvit.text import as_text

_KEPT = ("name", "image_size", "arguments", "dropped_strides", "conv_stem", "reit", "architecture", "shape")


def migrated(header: dict[str, Any]) -> dict[str, Any]:
    if header["format"] > 2:
        return header
    spec = {key: value for key, value in header["spec"].items() if key in _KEPT} | {"card": _card(header)}
    return header | {"format": 3, "spec": spec, "data": split.data_spec(header), "images": header.get("images")}


def _card(header: dict[str, Any]) -> dict[str, Any]:
    spec = header["spec"]
    # Format 1 has names as the disk spelt them. Outputs that stood for no class were called "output 7".
    names = [as_text(name) for name in spec["class_names"]]
    classes = names.copy()
    while classes and classes[-1] == f"output {len(classes) - 1}":
        classes.pop()
    outputs = None if spec["name"].startswith("own:") else "logits"
    known = {"framing": True, "normalisation": True, "classes": classes, "outputs": outputs, "seen": header["split"]}
    return {
        "preprocess": split.preprocess(header) | {key: spec[key] for key in ("mean", "std", "channel_order")},
        "classes": classes,
        "output_count": len(names),
        "outputs": outputs,
        "seen": split.seen_images(header),
        "origins": {topic: "file" for topic, is_known in known.items() if is_known},
    }
