"""Names that are on their way out."""

from robustvit.data.transforms import Transform as Views
from robustvit.data.transforms import resized
from robustvit.imaging.preprocess import PHOTO_CROP as CENTRE_FRACTION

__all__ = ["CENTRE_FRACTION", "Views", "resized"]
