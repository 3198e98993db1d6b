import numpy as np
from scipy import stats

from jaxaudit import candidates
from jaxaudit.attacks import joint, two_gaussians

LISTED, SECRETS = candidates.listed(4), np.arange(24) % 6


def scores(seed, runs=24):
    return np.float32(np.random.default_rng(seed).normal(size=(runs, 5)))


def by_scipy(known, secrets, new):
    groups = [known[secrets == secret] for secret in range(6)]
    likelihoods = [stats.norm.logpdf(new, g.mean(0), g.std(0)).sum(1) for g in groups]
    return LISTED[np.argmax(likelihoods, 0)]


def test_the_guess_is_the_likeliest_secret():
    guesses = joint.guess(joint.fit(scores(0), SECRETS, 6), scores(1), LISTED)
    np.testing.assert_array_equal(guesses, by_scipy(scores(0), SECRETS, scores(1)))


def test_a_held_out_run_is_no_part_of_its_own_fit():
    # Fitted on itself, a run of pure noise would be recognised most of the time.
    found = [joint.guess_held_out(scores(seed), SECRETS, LISTED) for seed in range(20)]
    right = (np.array(found) == LISTED[SECRETS]).all(-1)
    assert stats.binomtest(right.sum(), right.size, 1 / 6, "greater").pvalue > 1e-3


def test_scores_that_are_not_finite_are_left_out():
    known, new = scores(0), scores(1, runs=3)
    known[SECRETS == 2, 0], new[1, 1], new[2] = np.nan, np.inf, np.nan
    guesses = np.array(joint.guess(joint.fit(known, SECRETS, 6), new, LISTED))
    np.testing.assert_array_equal(guesses[0], by_scipy(known[:, 1:], SECRETS, new[:1, 1:])[0])
    np.testing.assert_array_equal(guesses[1], by_scipy(known[:, 2:], SECRETS, new[1:2, 2:])[0])
    assert np.isnan(guesses[2]).all()


def test_two_gaussians_weigh_as_scipy_does():
    draws, sides = scores(0, runs=200) @ scores(1, runs=5), np.arange(200) % 3 == 0
    laws = [
        stats.multivariate_normal(draws[side].mean(0), np.cov(draws[side].T))
        for side in (sides, ~sides)
    ]
    found = two_gaussians.weigh(two_gaussians.fit(draws, sides), draws)
    np.testing.assert_allclose(found, laws[0].logpdf(draws) - laws[1].logpdf(draws), atol=1e-2)
