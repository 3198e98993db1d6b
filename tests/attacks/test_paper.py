import numpy as np
import pytest
from scipy import stats

from jaxaudit.attacks import batchwise, joint
from jaxaudit.attacks.attack import held_out
from jaxaudit.attacks.two_gaussians import two_gaussians
from jaxaudit.bounds import candidates

LISTED, SECRETS = candidates.listed(4), np.arange(24) % 6


@pytest.fixture
def known():
    """Scores [20, 6, 3] and their signs. Each batch is seen in half of the runs."""
    rng = np.random.default_rng(0)
    signs = rng.permuted(np.tile([[1], [-1]], (10, 6)), axis=0)
    return rng.normal(size=(20, 6, 3)) + signs[..., None], signs


def ratios_by_scipy(known_scores, signs, scores):
    weights = np.zeros(scores.shape[:2])
    for batch, example in np.ndindex(scores.shape[1:]):
        for sign in (1, -1):
            sample = known_scores[signs[:, batch] == sign, batch, example]
            gaussian = stats.norm(*stats.norm.fit(sample[np.isfinite(sample)]))
            weights[:, batch] += sign * np.nan_to_num(gaussian.logpdf(scores[:, batch, example]))
    return weights


def test_batchwise_weights_are_log_likelihood_ratios(known):
    scores = np.random.default_rng(1).normal(size=(4, 6, 3))
    np.testing.assert_allclose(batchwise(*known, scores), ratios_by_scipy(*known, scores))


def test_missing_scores_are_left_out_and_a_batch_of_them_abstains(known):
    scores = known[0][:2].copy()
    scores[0, 1, 0] = scores[1, 2] = known[0][3] = known[0][4, 0, 0] = np.nan
    expected = ratios_by_scipy(*known, scores)
    expected[1, 2] = np.nan
    np.testing.assert_allclose(batchwise(*known, scores), expected)


@pytest.mark.parametrize("runs_unseen", [0, 1])
def test_a_batch_without_a_spread_on_one_side_weighs_nothing(known, runs_unseen):
    scores, signs = known
    signs[:, 2] = np.where(np.arange(20) < runs_unseen, -1, 1)
    weights = batchwise(scores, signs, scores)
    assert np.isfinite(weights).all()
    np.testing.assert_array_equal((weights == 0).all(0), np.arange(6) == 2)


def noise(seed, runs=24):
    return np.random.default_rng(seed).normal(size=(runs, 4, 1))


def likelihoods_by_scipy(known, new):
    groups = [known[secret::6] for secret in range(6)]
    return np.transpose([stats.norm.logpdf(new, g.mean(0), g.std(0)).sum((1, 2)) for g in groups])


def test_the_joint_attack_ranks_whole_secrets_by_their_likelihood():
    weights, likelihoods = joint(noise(0), LISTED[SECRETS], noise(1))
    expected = likelihoods_by_scipy(noise(0), noise(1))
    np.testing.assert_allclose(np.diff(likelihoods), np.diff(expected))
    np.testing.assert_array_equal(weights, LISTED[expected.argmax(1)])


def test_a_held_out_run_is_no_part_of_its_own_joint_fit():
    # Fitted on itself, a run of pure noise would be recognised most of the time.
    found = [held_out(joint, noise(seed), LISTED[SECRETS]).weights for seed in range(20)]
    right = (np.array(found) == LISTED[SECRETS]).all(-1)
    assert stats.binomtest(right.sum(), right.size, 1 / 6, "greater").pvalue > 1e-3


def test_the_joint_attack_leaves_out_missing_scores():
    known, new = noise(0), noise(1, runs=3)
    known[SECRETS == 2, 0] = new[1, 1] = new[2] = np.nan
    guesses = joint(known, LISTED[SECRETS], new).weights
    for run, first in enumerate([1, 2]):
        expected = likelihoods_by_scipy(known[:, first:], new[:, first:])[run]
        np.testing.assert_array_equal(guesses[run], LISTED[expected.argmax()])
    assert np.isnan(guesses[2]).all()


def test_two_gaussians_weigh_as_scipy_does():
    draws, sides = noise(0, 200)[..., 0] @ noise(1, 4)[..., 0], np.arange(200) % 3 == 0
    laws = [
        stats.multivariate_normal(draws[s].mean(0), np.cov(draws[s].T)) for s in (sides, ~sides)
    ]
    expected = laws[0].logpdf(draws) - laws[1].logpdf(draws)
    np.testing.assert_allclose(two_gaussians(draws, sides, draws), expected, atol=1e-4)
