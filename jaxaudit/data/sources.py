"""Where a recipe's examples come from."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from jaxaudit.data.arrays import Data, from_arrays
from jaxaudit.errors import InputError, first_line

MAX_FILE_BYTES = 64 * 2**30  # Unpacked. Every device holds a whole copy.


def load_digits() -> Data:
    """scikit-learn's 1,797 handwritten digits: x [n, 8, 8, 1] in 0..1."""
    from sklearn import datasets

    digits = datasets.load_digits()
    return from_arrays((digits.images[..., None] / 16, digits.target))


def load_npz(path: Path) -> Data:
    """Reads the arrays `x_train` and `y_train`, and `x_test` and `y_test` where present."""
    try:
        with path.open("rb") as raw, zipfile.ZipFile(raw) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES >> 30} GiB")
            file = np.lib.npyio.NpzFile(raw, allow_pickle=False)
            train = file["x_train"], file["y_train"]
            has_test = "x_test" in file or "y_test" in file
            test = (file["x_test"], file["y_test"]) if has_test else None
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"cannot read {path} ({first_line(error)}); "
            "save numeric arrays with numpy.savez(path, x_train=..., y_train=...)"
        ) from error
    return from_arrays(train, test)
