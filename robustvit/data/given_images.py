"""Names that are on their way out."""

from robustvit.data.python_data import PythonImages as GivenImages

__all__ = ["GivenImages"]
