"""Every possible secret, where the batches are few enough to list them."""

import itertools
import math

import numpy as np

MAX_BATCHES = 12  # 924 secrets.


def count(m: int) -> int:
    return math.comb(m, m // 2)


def listed(m: int) -> np.ndarray:
    """The secrets as signs [count, m]."""
    chosen = np.array(list(itertools.combinations(range(m), m // 2)))
    signs = np.full((len(chosen), m), -1, np.int8)
    np.put_along_axis(signs, chosen, 1, axis=1)
    return signs


def index(signs: np.ndarray) -> np.ndarray:
    """The row in `listed` of each secret in `signs` [runs, m]."""
    rows = {secret.tobytes(): row for row, secret in enumerate(listed(signs.shape[1]))}
    return np.array([rows[secret.tobytes()] for secret in np.asarray(signs, np.int8)])
