"""Hard guesses: +1 for some batches, -1 for as many, and nothing for the rest."""

from collections.abc import Sequence

import numpy as np


def count_overlaps(
    weights: np.ndarray, signs: np.ndarray, rs: Sequence[int]
) -> dict[int, np.ndarray]:
    """The right guesses of each run, [runs], at each even r in `rs`.

    The guess is +1 on the r/2 highest `weights` [runs, m] and -1 on the r/2 lowest. Ties go by
    pool order, which was fixed before `signs` [runs, m] were drawn. A NaN weight ranks as 0 and
    is never right, so abstaining can only lower the overlap.
    """
    abstains = np.isnan(weights)
    order = np.argsort(np.where(abstains, 0, weights), axis=1, stable=True)
    ranked = np.take_along_axis(np.where(abstains, 0, signs), order, axis=1)
    right = ((ranked < 0).astype(np.int32) + (ranked[:, ::-1] > 0)).cumsum(1)
    return {r: right[:, r // 2 - 1] for r in rs}
