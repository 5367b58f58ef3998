"""Finding the nearest sketch with a fixed number of comparisons for each image.

Sketches are sorted along a Z-order curve, on which near ones mostly lie side by side. Where one curve parts two, a
shifted one joins them (Liao, Lopez and Leutenegger, 2001). A k-d tree would be exact, but in 16 dimensions it is slow.
"""

import numpy as np

CURVES = 16
# Places on either side of a sketch that are compared with it.
WINDOW = 6


def nearest(known: np.ndarray, asked: np.ndarray, clusters: tuple[np.ndarray, ...] = ()) -> tuple[np.ndarray, ...]:
    """For each sketch that is `asked`, the distance modulo 256 to the nearest `known` one that is found, and its row.

    Args:
        clusters: Those of the known and of the asked sketches. No sketch is then matched within its own cluster.
    """
    best, rows = np.full(len(asked), np.inf, np.float32), np.zeros(len(asked), np.int64)
    for shift in np.random.default_rng(0).integers(256, size=(CURVES, known.shape[1]), dtype=np.uint8):
        keys = _z_order(known + shift)
        order = np.argsort(keys, kind="stable")
        places = np.searchsorted(keys[order], _z_order(asked + shift))
        for offset in range(-WINDOW, WINDOW + 1):
            candidates = order.take(places + offset, mode="clip")
            differences = (known.take(candidates, axis=0) - asked).view(np.int8).astype(np.float32)
            squares = np.einsum("ij,ij->i", differences, differences)
            is_nearer = squares < best
            if clusters:
                is_nearer &= clusters[0][candidates] != clusters[1]
            best[is_nearer], rows[is_nearer] = squares[is_nearer], candidates[is_nearer]
    return np.sqrt(best), rows


def _z_order(sketches: np.ndarray) -> np.ndarray:
    """Strings that hold the highest bit of every byte, then the second highest, and so on."""
    planes = [np.packbits(sketches & (1 << bit)).reshape(len(sketches), -1) for bit in reversed(range(8))]
    return np.hstack(planes).view(f"S{sketches.shape[1]}").ravel()
