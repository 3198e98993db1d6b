"""The predictors by name, behind one door: no evaluation secret is passed through it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxaudit import bounds, candidates
from jaxaudit.attacks import batchwise, joint
from jaxaudit.errors import InputError, check_choice


class Guesses(NamedTuple):
    """Weights [runs, m], high for +1, and the numbers of guesses that are worth trying."""

    held_out: jax.Array  # For the calibration runs.
    new: jax.Array  # For the evaluation runs.
    rs: tuple[int, ...]


def _batchwise(known: np.ndarray, signs: np.ndarray, new: np.ndarray) -> Guesses:
    m = signs.shape[1]
    known, new = known.reshape(len(known), m, -1), new.reshape(len(new), m, -1)
    weights = batchwise.weigh(batchwise.fit(known, signs), new)
    return Guesses(batchwise.weigh_held_out(known, signs), weights, bounds.candidate_rs(m))


def _joint(known: np.ndarray, signs: np.ndarray, new: np.ndarray) -> Guesses:
    m = signs.shape[1]
    listed, secrets = candidates.listed(m), candidates.index(signs)
    guesses = joint.guess(joint.fit(known, secrets, len(listed)), new, listed)
    return Guesses(joint.guess_held_out(known, secrets, listed), guesses, (m // 2 * 2,))


# Each takes calibration scores [Γ, features], their signs [Γ, m] and evaluation scores.
PREDICTORS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], Guesses]] = {
    "batchwise": _batchwise,
    "joint": _joint,
}


def eligible(predictor: str, *, m: int, calibration: int) -> list[str]:
    """The predictors that `predictor`, a name or "auto", leaves to choose from."""
    check_choice("predictor", predictor, ["auto", *PREDICTORS])
    obstacle = None
    if m > candidates.MAX_BATCHES:
        obstacle = (
            f"{m:,} batches have too many; set pool.batches to {candidates.MAX_BATCHES} or less"
        )
    elif calibration < (needed := joint.MIN_RUNS_OF_EACH * candidates.count(m)):
        obstacle = f"{calibration:,} are too few; set runs.calibration to {needed:,} or more"
    if predictor == "auto":
        return ["batchwise"] if obstacle else list(PREDICTORS)
    if predictor == "joint" and obstacle:
        raise InputError(
            f"the joint predictor needs calibration runs of every possible secret, and {obstacle}"
        )
    return [predictor]
