"""The whole attack with its choices, on made-up scores."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from jaxaudit import InputError, bounds, candidates
from jaxaudit.leaks import bound_against_reference, bound_leak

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
    found = [astuple(attack(null_scores(rng), secrets(rng))[1])[:3] for _ in range(audits)]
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
    assert astuple(attack(np.full(signs.shape, value), signs)[1]) == (0, 0, 0, None)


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


def few_batches(rng, m, calibration, evaluation):
    """Secrets that calibration takes in turn, and their row numbers."""
    count = candidates.count(m)
    rows = np.r_[np.arange(calibration) % count, rng.integers(count, size=evaluation)]
    return candidates.listed(m)[rows], rows


def test_the_default_takes_the_joint_predictor_where_only_it_sees_the_secret():
    rng = np.random.default_rng(0)
    signs, _ = few_batches(rng, 4, 36, 30)
    # Products of two signs tell nothing of either one. The first batch tells the rest.
    scores = np.c_[signs[:, 0], signs[:, :1] * signs[:, 1:]] + rng.normal(0, 0.1, (66, 4))
    settings = {"calibration": 36, "delta": 0.0, "confidence": 0.95}
    choice, found = bound_leak(np.float32(scores), signs, **settings)
    assert (choice.predictor, found.direct) == ("joint", bounds.ceiling(m=4, runs=30))
    alone = bound_leak(np.float32(scores), signs, predictor="batchwise", **settings)[1]
    assert alone.direct < found.direct - 1


def test_the_default_keeps_the_batchwise_predictor_where_it_is_better():
    rng = np.random.default_rng(0)
    signs, _ = few_batches(rng, 6, 60, 30)
    scores = np.float32(signs + rng.normal(0, 0.7, signs.shape))
    choice, _ = bound_leak(scores, signs, calibration=60, delta=0.0, confidence=0.95)
    assert choice.predictor == "batchwise"


@pytest.mark.parametrize("m", [2, 4])
def test_false_alarms_with_the_choice_of_predictor(m):
    audits, rng = 200, np.random.default_rng(0)

    def alarms():
        signs, _ = few_batches(rng, m, 24, 20)
        scores = np.float32(rng.normal(size=(44, 2 * m)))
        _, found = bound_leak(scores, signs, calibration=24, delta=0.0, confidence=0.95)
        return [bool(bound) for bound in astuple(found)]

    counts = np.sum([alarms() for _ in range(audits)], 0)
    assert (counts <= stats.binom.ppf(0.999, audits, 0.05)).all()


def test_two_batches_get_the_pairwise_baseline():
    signs, rows = few_batches(np.random.default_rng(0), 2, 6, 100)
    _, found = bound_leak(np.float32(signs), signs, calibration=6, delta=0.0, confidence=0.95)
    assert found.pairwise == bounds.pairwise((0, 0), tuple(np.bincount(rows[6:]).tolist())) > 1


@pytest.mark.parametrize(
    ("m", "calibration", "message"), [(14, 10_000, "too many"), (6, 59, "calibration to 60")]
)
def test_the_joint_predictor_is_refused_where_calibration_cannot_cover(m, calibration, message):
    zeros = np.zeros((calibration + 1, m))
    with pytest.raises(InputError, match=message):
        bound_leak(
            zeros, zeros, calibration=calibration, delta=0, confidence=0.95, predictor="joint"
        )


def gaussian_audit(rng, sigma, draws):
    sides = rng.random(draws) < 0.5
    released = np.float32(np.outer(sides, [0.6, 0.8]) + sigma * rng.normal(size=(draws, 2)))
    settings = {"calibration": draws // 3, "delta": 0.01, "confidence": 0.95}
    return bound_against_reference(released, sides, **settings)[1]


def test_a_gaussian_mechanisms_epsilon_is_nearly_reached_and_rarely_passed():
    rng, sigma_for_one = np.random.default_rng(0), 1.87788
    assert gaussian_audit(rng, sigma_for_one, 300_000) > 0.8
    passed = sum(gaussian_audit(rng, sigma_for_one, 6000) > 1 for _ in range(200))
    assert passed <= stats.binom.ppf(0.999, 200, 0.05)
