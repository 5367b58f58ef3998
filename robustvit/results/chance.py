"""Whether a model's clean answers have anything to do with the labels."""

from collections import Counter
from collections.abc import Sequence

from robustvit.results.rows import Row

ONE_ANSWER = (
    "The model gives the same answer to every image. Its accuracy, clean or attacked, is only that class's share of "
    "the images, and is no robustness. Either training collapsed, or the images are not scaled as the model expects."
)
NEAR_CHANCE = (
    "Clean accuracy is little or no better than guessing, so the figures say nothing of robustness. If the model is "
    "trained, check that it takes (N, C, H, W) images in [0, 1] and normalises them itself, that the labels start at "
    "0 and follow the order of its outputs, and that the logits come first if it returns several tensors."
)
# Fewer images than this show nothing either way.
FEWEST_IMAGES = 8
# Accuracy is near chance up to this multiple of it, but only for this share of the way from there to 100%.
CHANCE_MULTIPLE, SHARE_OF_THE_WAY = 2.5, 0.15


def chance_warnings(rows: Sequence[Row]) -> list[str]:
    """Chance is the better of an even guess among the classes present, and the model's own answers shuffled."""
    count, labels = len(rows), Counter(row.label for row in rows)
    if count < FEWEST_IMAGES or rows[0].labels:
        return []
    answers = Counter(row.clean_prediction for row in rows)
    if len(labels) > 1 and len(answers) == 1 and None not in answers:
        return [ONE_ANSWER]
    shuffled = sum(labels[label] * answers[label] for label in labels) / count**2
    chance = max(1 / len(labels), shuffled) if len(labels) > 1 else 0
    ceiling = min(CHANCE_MULTIPLE * chance, chance + SHARE_OF_THE_WAY * (1 - chance))
    # Half an image of slack, as a small sample moves in large steps.
    return [NEAR_CHANCE] if sum(row.clean for row in rows) <= ceiling * count + 0.5 else []
