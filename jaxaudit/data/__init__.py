"""Arrays and files to one in-memory form."""

from jaxaudit.data.arrays import Data, Examples, Subset, from_arrays
from jaxaudit.data.sources import load_digits, load_npz

__all__ = ["Data", "Examples", "Subset", "from_arrays", "load_digits", "load_npz"]
