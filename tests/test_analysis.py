"""The whole attack with its choices, on made-up scores."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from jaxaudit import bounds
from jaxaudit.analysis import bound_leak

M, CALIBRATION, EVALUATION = 20, 12, 10
RUNS = CALIBRATION + EVALUATION
CEILING = bounds.ceiling(m=M, runs=EVALUATION)


def secrets(rng):
    return rng.permuted(np.tile(np.int8([1, -1]), (RUNS, M // 2)), axis=1)


def attack(scores, signs, delta=0.0):
    scores = np.asarray(scores, np.float32)
    return bound_leak(scores, signs, calibration=CALIBRATION, delta=delta, confidence=0.95)


def noise(rng):
    return rng.normal(np.arange(M), np.linspace(0.1, 3, M), (RUNS, M))


def ties_and_divergence(rng):
    return np.where(rng.random((RUNS, 1)) < 0.1, np.nan, rng.integers(2, size=(RUNS, M)))


@pytest.mark.parametrize("null_scores", [noise, ties_and_divergence])
def test_false_alarms_on_scores_that_ignore_the_secret(null_scores):
    audits, rng = 300, np.random.default_rng(0)
    found = [astuple(attack(null_scores(rng), secrets(rng))[1]) for _ in range(audits)]
    # A test that is exact raises 5% on average, so a count is judged against its sampling error.
    assert (np.greater(found, 0).sum(0) <= stats.binom.ppf(0.999, audits, 0.05)).all()


def test_the_choice_follows_calibration_runs_alone():
    rng = np.random.default_rng(0)
    signs = secrets(rng)
    scores = signs * (np.arange(M) < 8) + rng.normal(0, 0.3, signs.shape)
    choice, found = attack(scores, signs)
    assert found.direct > 0
    for new_scores, new_signs in [(signs, signs), (noise(rng), secrets(rng)), (np.nan, -signs)]:
        is_known = np.arange(RUNS)[:, None] < CALIBRATION
        changed = np.where(is_known, scores, new_scores), np.where(is_known, signs, new_signs)
        assert attack(*changed)[0] == choice
    assert attack(signs, signs)[0] != choice


def balanced_secrets():
    """Calibration sees every batch on each side equally often."""
    signs = secrets(np.random.default_rng(0))
    signs[1:CALIBRATION:2] = -signs[:CALIBRATION:2]
    return signs


@pytest.mark.parametrize("scale", [1e-3, 1.0, 2e4])
def test_scores_that_give_the_secret_away_reach_the_ceiling(scale):
    signs = balanced_secrets()
    assert attack(scale * signs, signs)[1].direct == pytest.approx(CEILING)


@pytest.mark.parametrize("value", [0.0, 0.1, 2e4, 3e38, np.inf, np.nan])
def test_constant_scores_show_nothing(value):
    signs = balanced_secrets()
    signs[CALIBRATION + 1 :: 2] = -signs[CALIBRATION::2]  # Any fixed guess is half right.
    assert astuple(attack(np.full(signs.shape, value), signs)[1]) == (0, 0, 0)


def test_a_batch_seen_on_one_side_only_leaves_the_others_their_power():
    signs = balanced_secrets()
    signs[:CALIBRATION, :2] = [1, -1]
    assert CEILING / 2 < attack(signs, signs)[1].direct <= CEILING


def test_diverged_runs_count_as_runs_without_evidence():
    signs = balanced_secrets()
    scores = np.where(np.arange(RUNS)[:, None] < RUNS - 3, signs, np.nan)
    choice, found = attack(scores, signs)
    assert found.chernoff == bounds.chernoff([M] * 7 + [0] * 3, m=M, r=choice.chernoff_r)
    assert found.direct < CEILING


def test_the_papers_bounds_are_left_out_where_delta_is_positive():
    signs = balanced_secrets()
    _, found = attack(signs, signs, delta=0.01)
    assert (found.chernoff, found.median) == (None, None)
    assert found.direct == pytest.approx(bounds.ceiling(m=M, runs=EVALUATION, delta=0.01))
