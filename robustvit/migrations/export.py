"""The ONNX files of 0.1.0 and 0.2.0 hold no model card. Theirs is made from the rest of their metadata."""

from typing import Any

from robustvit.imaging.preprocess import Preprocess
from robustvit.imaging.seen import SeenImages


def card_of_export(about: dict[str, Any]) -> dict[str, Any]:
    """Such a file normalises its images itself, and gives logits."""
    names, is_whole = about["class_names"], about.get("whole_photos", False)
    classes = [name for index, name in enumerate(names) if name != f"output {index}"]
    known = {"framing": is_whole, "normalisation": True, "classes": classes, "outputs": True}
    return {
        "preprocess": (Preprocess.whole((about["image_size"],) * 2) if is_whole else Preprocess()).to_plain(),
        "classes": names[: len(classes)],
        "output_count": len(names),
        "outputs": "logits",
        "seen": SeenImages().to_plain(),
        "origins": {topic: "file" for topic, is_known in known.items() if is_known},
    }
