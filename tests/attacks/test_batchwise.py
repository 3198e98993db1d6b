import numpy as np
import pytest
from scipy import stats

from jaxaudit.attacks import batchwise


@pytest.fixture
def known():
    """Scores [20, 6, 3] and their signs. Each batch is seen in half of the runs."""
    rng = np.random.default_rng(0)
    signs = rng.permuted(np.tile([[1], [-1]], (10, 6)), axis=0)
    return (rng.normal(size=(20, 6, 3)) + signs[..., None]).astype(np.float32), signs


def by_scipy(known_scores, signs, scores):
    weights = np.zeros(scores.shape[:2])
    for batch, example in np.ndindex(scores.shape[1:]):
        for sign in (1, -1):
            sample = known_scores[signs[:, batch] == sign, batch, example]
            gaussian = stats.norm(*stats.norm.fit(sample[np.isfinite(sample)]))
            weights[:, batch] += sign * np.nan_to_num(gaussian.logpdf(scores[:, batch, example]))
    return weights


def test_weights_are_log_likelihood_ratios(known):
    scores = np.random.default_rng(1).normal(size=(4, 6, 3)).astype(np.float32)
    found = batchwise.weigh(batchwise.fit(*known), scores)
    np.testing.assert_allclose(found, by_scipy(*known, scores), atol=1e-4)


def test_non_finite_scores_are_left_out_and_a_batch_of_them_abstains(known):
    scores = known[0][:2].copy()
    scores[0, 1, 0], scores[1, 2] = np.nan, [np.nan, np.inf, -np.inf]
    known[0][3], known[0][4, 0, 0] = np.nan, np.inf
    expected = by_scipy(*known, np.where(np.isfinite(scores), scores, np.nan))
    expected[1, 2] = np.nan
    np.testing.assert_allclose(batchwise.weigh(batchwise.fit(*known), scores), expected, atol=1e-4)


@pytest.mark.parametrize("runs_unseen", [0, 1])
def test_a_batch_without_a_spread_on_one_side_weighs_nothing(known, runs_unseen):
    scores, signs = known
    signs[:, 2] = np.where(np.arange(20) < runs_unseen, -1, 1)
    weights = np.asarray(batchwise.weigh(batchwise.fit(scores, signs), scores))
    assert np.isfinite(weights).all()
    np.testing.assert_array_equal((weights == 0).all(0), np.arange(6) == 2)


def test_held_out_weights_come_from_a_fit_without_their_run(known):
    scores, signs = (array[:16] for array in known)
    expected = [
        by_scipy(np.delete(scores, run, 0), np.delete(signs, run, 0), scores[run : run + 1])[0]
        for run in range(16)
    ]
    found = batchwise.weigh_held_out(scores, signs)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_a_runs_own_secret_does_not_reach_its_held_out_weights(known):
    scores, signs = known
    before = batchwise.weigh_held_out(scores, signs)
    signs = np.where(np.arange(20)[:, None] == 17, -signs, signs)
    after = batchwise.weigh_held_out(scores, signs)
    np.testing.assert_array_equal(after[17], before[17])
    assert (after[0] != before[0]).all()
