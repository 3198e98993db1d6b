"""Less data, for a quicker audit."""

from dataclasses import dataclass, replace

import numpy as np

from jaxaudit.data.arrays import Data, Examples
from jaxaudit.errors import InputError, check_count


@dataclass(frozen=True)
class Reduction:
    """Maps data to less of it.

    Attributes:
        train: keep at most this many training examples, evenly spaced.
        test: the same for the data's own test set.
        pixels: average squares of this many pixels a side into one.
    """

    train: int | None = None
    test: int | None = None
    pixels: int = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                check_count(f"reduce.{name}", value, 1)

    def __call__(self, data: Data) -> Data:
        if self == Reduction():
            return data
        if data.pool is not None:
            raise InputError("reduce would break up a pool of roles; lower text.roles instead")
        first_test = len(data) - data.test_count
        test = first_test + _spaced(data.test_count, self.test)
        rows = np.concatenate([_spaced(first_test, self.train), test])
        x, y = (array[rows] for array in data.examples)
        examples = Examples(_averaged(x, self.pixels) if self.pixels > 1 else x, y)
        ids, classes = rows if data.ids is None else data.ids[rows], data.count_classes()
        return replace(data, examples=examples, test_count=len(test), classes=classes, ids=ids)


def _spaced(count: int, most: int | None) -> np.ndarray:
    """The first rows of a file sorted by label would miss whole classes."""
    kept = min(count, most or count)
    return np.arange(kept) * count // max(1, kept)


def _averaged(images: np.ndarray, side: int) -> np.ndarray:
    if images.ndim != 4 or images.shape[1] % side or images.shape[2] % side:
        raise InputError(
            f"reduce.pixels is {side} and an example has shape {list(images.shape[1:])}; "
            "give images [height, width, channels] whose sides it divides"
        )
    count, height, width, channels = images.shape
    squares = images.reshape(count, height // side, side, width // side, side, channels)
    return squares.mean((2, 4), dtype=np.float32)
