"""`robustvit preview`: what each eps does to a user's photos."""

from collections.abc import Sequence
from pathlib import Path

from robustvit.config.flags import call_with_flags
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError, require_range
from robustvit.text import printable
from robustvit.threats.fraction import Fraction

PHOTOS = 4
USUAL_EPS = tuple(Fraction(f"{levels}/255") for levels in (2, 4, 8, 16))


def run(argv: list[str]) -> None:
    call_with_flags(preview, argv, "preview")


def preview(photos: str, /, out: str = "eps.png", size: int = 64, eps: Sequence[Fraction] = USUAL_EPS) -> None:
    """Draw some of your training photos as a model sees them, with each value moved up or down by an L-inf eps.

    Args:
        photos: Your images, as --data.root takes them.
        out: The picture, a .png. It must not exist.
        size: The side of the square that a photo is squeezed into.
        eps: One column for each, such as [2/255,4/255].
    """
    import numpy as np

    from robustvit.data.splits import open_dataset
    from robustvit.results.pictures import save_eps_picture

    target = Path(out).expanduser()
    require_range("size", size, 1, 1024)
    require_range("the number of eps", len(eps), 1, 8)
    for each in eps:
        require_range("each eps, on pixels from 0 to 1 and written as 4/255,", each, 0, 1)
    if target.suffix.lower() != ".png":
        raise InputError(f"--out must end in .png, as compression would hide the changes, and {target} does not")
    if target.exists():
        raise InputError(f"{target} already exists: choose another --out")
    dataset = open_dataset(DataSpec("folder", photos, whole=True, find_copies=False))
    shown = dataset.train.sample(PHOTOS, seed=0, sampling="balanced")
    clean = shown.read(range(len(shown)), size).permute(0, 2, 3, 1).numpy()
    signs = np.random.default_rng(0).choice([-1, 1], clean.shape)
    columns = {"Clean": clean} | {f"eps {Fraction(each)}": (clean + each * signs).clip(0, 1) for each in eps}
    target.parent.mkdir(parents=True, exist_ok=True)
    save_eps_picture(target, columns, [dataset.class_names[label] for label in shown.labels])
    print(printable(f"Wrote {target}"))
