"""Scores and secrets to bounds. Every choice is made on calibration runs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxaudit import bounds
from jaxaudit.attacks import count_overlaps, two_gaussians
from jaxaudit.attacks.predictors import PREDICTORS, eligible
from jaxaudit.bounds import clopper_pearson

_THRESHOLDS = 200  # In each tail.
# The luckiest of many thresholds flatters itself, so each is judged at this strict level.
_CHOICE_LEVEL = 1e-3


@dataclass(frozen=True)
class Threshold:
    """The log-likelihood ratio above which a draw is called unlearned."""

    threshold: float
    predictor: str = "two_gaussians"


def bound_leak(
    scores: np.ndarray,
    signs: np.ndarray,
    *,
    calibration: int,
    delta: float,
    confidence: float,
    predictor: str = "auto",
) -> tuple[bounds.Choice, bounds.Bounds]:
    """Attacks scores [runs, features] for signs [runs, m]. The first runs calibrate."""
    known_scores, new_scores = np.split(scores.reshape(len(scores), -1), [calibration])
    known_signs, secrets = np.split(signs, [calibration])
    m = signs.shape[1]
    levels: dict[str, Any] = {"m": m, "delta": delta, "confidence": confidence}

    options = []
    for name in eligible(predictor, m=m, calibration=calibration):
        guesses = PREDICTORS[name](known_scores, known_signs, new_scores)
        held_out = overlaps_by_r(guesses.held_out, known_signs, guesses.rs)
        choice = replace(bounds.choose(held_out, runs=len(secrets), **levels), predictor=name)
        promise = bounds.evaluate(choice, held_out, **levels).direct
        options.append(((promise, held_out[choice.r].mean() / choice.r), choice, guesses))
    _, choice, guesses = max(options, key=lambda option: option[0])

    overlaps = overlaps_by_r(guesses.new, secrets, guesses.rs)
    found = bounds.evaluate(choice, overlaps, **levels)
    if m == 2:
        counts = _count_errors(overlaps[2] < 2, secrets[:, 0] > 0)
        found = replace(
            found, pairwise=bounds.pairwise(*counts, delta=delta, confidence=confidence)
        )
    return choice, found


def overlaps_by_r(weights: Any, signs: np.ndarray, rs: tuple[int, ...]) -> dict[int, np.ndarray]:
    return dict(zip(rs, np.asarray(count_overlaps(weights, signs, np.array(rs))), strict=True))


def bound_against_reference(
    draws: np.ndarray,
    is_unlearned: np.ndarray,
    *,
    calibration: int,
    delta: float,
    confidence: float,
) -> tuple[Threshold, float, float]:
    """Tells parameters [draws, dimension] from the reference's: the bound, and its ceiling.

    Half of the calibration draws fit the two Gaussians, and the other half choose the threshold.
    """
    edges = [calibration // 2, calibration]
    fitting, held_out, new = np.split(draws, edges)
    fitting_sides, held_out_sides, secrets = np.split(is_unlearned, edges)
    fitted = two_gaussians.fit(fitting, fitting_sides)

    def weigh(draws: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.asarray(two_gaussians.weigh(fitted, draws)))

    threshold = _choose_threshold(weigh(held_out), held_out_sides, delta)
    errors, trials = _count_errors((weigh(new) > threshold) != secrets, secrets)
    found, ceiling = (
        bounds.against_reference(wrong, trials, delta=delta, confidence=confidence)
        for wrong in (errors, (0, 0))
    )
    return Threshold(threshold), found, ceiling


def _choose_threshold(ratios: np.ndarray, is_unlearned: np.ndarray, delta: float) -> float:
    """The paper's 0, unless a threshold in either tail promises a higher bound."""
    tail = np.geomspace(0.5, 1 / len(ratios), _THRESHOLDS)
    thresholds = np.append(0.0, np.quantile(ratios, [*tail, *(1 - tail)], method="lower"))
    unlearned, reference = np.sort(ratios[is_unlearned]), np.sort(ratios[~is_unlearned])
    missed = np.searchsorted(unlearned, thresholds, "right")
    false_alarms = len(reference) - np.searchsorted(reference, thresholds, "right")
    promised = clopper_pearson.epsilon_of_rates(
        clopper_pearson.upper_rate(missed, len(unlearned), _CHOICE_LEVEL),
        clopper_pearson.upper_rate(false_alarms, len(reference), _CHOICE_LEVEL),
        delta,
    )
    return float(thresholds[promised.argmax()])


def _count_errors(
    is_wrong: np.ndarray, side: np.ndarray
) -> tuple[tuple[int, int], tuple[int, int]]:
    """The errors, and the trials, of each of two hypotheses."""
    errors = int(is_wrong[side].sum()), int(is_wrong[~side].sum())
    return errors, (int(side.sum()), int((~side).sum()))
