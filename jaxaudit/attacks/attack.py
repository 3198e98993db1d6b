"""What an attack is, and the two ways to call one. Neither shows it the secret that it guesses."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxaudit.bounds import candidates
from jaxaudit.errors import InputError

FOLDS = 8
_ENOUGH, _MOST = 128, 1024  # Held-out runs.
# An attack is fitted again each time that the runs before it have grown by this factor.
_GROWTH = 1.2


class Guesses(NamedTuple):
    """An attack may return the weights alone. A NaN abstains."""

    weights: np.ndarray  # [runs, m], high for a batch that was seen.
    # [runs, secrets], where the attack ranks all of `candidates.listed` and not single batches.
    likelihoods: np.ndarray | None = None


# (known scores [n, m, features], their signs [n, m], new scores [runs, m, features]) → guesses.
# Each new run must be guessed on its own. A missing score is NaN.
Attack = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray | Guesses]


def held_out(attack: Attack, scores: np.ndarray, signs: np.ndarray) -> Guesses:
    """Guesses the first runs, enough to choose by, each with a fit that left it out."""
    # Few secrets are taken in turn, so runs that follow each other have different ones.
    folds = np.array_split(np.arange(len(signs)), min(FOLDS, len(signs)))
    folds = [fold for fold in folds if fold[0] < _ENOUGH]
    return _joined(
        [
            _call(
                attack, np.delete(scores, fold, 0), np.delete(signs, fold, 0), scores[fold[:_MOST]]
            )
            for fold in folds
        ]
    )


def in_turn(
    attack: Attack, scores: np.ndarray, signs: np.ndarray, calibration: int, *, refit: bool
) -> Guesses:
    """Guesses the runs after the first `calibration`, each from runs that came before it.

    The fits depend on `calibration` alone, so more runs leave the earlier guesses as they were.
    """
    edges = _edges(calibration, len(signs)) if refit else [calibration, len(signs)]
    return _joined(
        [
            _call(attack, scores[:first], signs[:first], scores[first:last])
            for first, last in itertools.pairwise(edges)
        ]
    )


def fitted_sizes(calibration: int, evaluation: int) -> np.ndarray:
    """For each evaluation run, the runs that a refitted attack has learned from."""
    edges = _edges(calibration, calibration + evaluation)
    return np.repeat(edges[:-1], np.diff(edges))[:evaluation]


def _edges(calibration: int, runs: int) -> list[int]:
    edges = [calibration]
    while edges[-1] < runs:
        edges.append(math.ceil(edges[-1] * _GROWTH))
    return edges


def _call(attack: Attack, known: np.ndarray, signs: np.ndarray, new: np.ndarray) -> Guesses:
    found = attack(known, signs, new)
    weights, likelihoods = found if isinstance(found, Guesses) else (found, None)
    _check_shape("weights", weights, new.shape[:2])
    if likelihoods is not None:
        _check_shape("likelihoods", likelihoods, (len(new), candidates.count(new.shape[1])))
    return Guesses(np.asarray(weights, np.float64), likelihoods)


def _check_shape(name: str, values: np.ndarray, wanted: tuple[int, ...]) -> None:
    if np.shape(values) != wanted:
        raise InputError(
            f"the attack returned {name} of shape {list(np.shape(values))}; "
            f"return {list(wanted)}, a row for each new run"
        )


def _joined(parts: Sequence[Guesses]) -> Guesses:
    likelihoods = [part.likelihoods for part in parts if part.likelihoods is not None]
    weights = np.concatenate([part.weights for part in parts])
    return Guesses(weights, np.concatenate(likelihoods) if likelihoods else None)
