"""Soft p-values against counting secrets."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from jaxaudit import InputError, bounds
from jaxaudit.research.mechanisms import draw_secrets


@pytest.mark.parametrize("m", [2, 5, 8])
def test_few_batches_are_counted_exactly_with_their_ties(m):
    rng = np.random.default_rng(m)
    signs, whole = draw_secrets(rng, 30, m), rng.integers(4, size=(30, m))
    expected = [
        np.mean([sum(part) >= w[s > 0].sum() for part in itertools.combinations(w, m // 2)])
        for w, s in zip(whole, signs, strict=True)
    ]
    # Tenths do not add up exactly in floating point.
    np.testing.assert_allclose(np.exp(bounds.soft_log_p_values(whole / 10, signs)), expected)


def by_counting(levels, signs):
    """ln p of whole weights from 0 to 48, from the ways to reach each count and sum."""
    k = len(levels) // 2
    ways = np.zeros((k + 1, 48 * k + 1))
    ways[0, 0] = 1
    for level in levels:
        ways[1:, level:] += ways[:-1, : ways.shape[1] - level].copy()
    return math.log(ways[k, levels[signs > 0].sum() :].sum() / math.comb(len(levels), k))


@pytest.mark.parametrize("m", [13, 30, 91])
@pytest.mark.parametrize("shift", [-3, 0, 3, 10, 18])
def test_many_batches_get_the_exact_tail_from_above(m, shift):
    rng = np.random.default_rng(m)
    signs = draw_secrets(rng, 12, m)
    spreads = rng.choice([0.2, 10, 40], (12, 1))  # From nearly all tied to nearly all at the ends.
    levels = (
        np.round(24 + shift * signs + spreads * rng.normal(size=signs.shape))
        .clip(0, 48)
        .astype(int)
    )
    levels[:, :2] = 0, 48  # With this range, rounding changes nothing.
    exact = np.array([by_counting(*run) for run in zip(levels, signs, strict=True)])
    found, rough = (bounds.soft_log_p_values(levels, signs, rough=r) for r in (False, True))
    assert (exact - 1e-10 <= found).all()
    assert (found <= np.minimum(rough, exact + 1e-3)).all()


def test_weights_of_two_values_give_the_hypergeometric_tail_at_a_large_size():
    rng = np.random.default_rng(0)
    signs = draw_secrets(rng, 3, 4500)
    guesses = rng.random(signs.shape) < 0.5 + 0.1 * signs
    expected = stats.hypergeom.logsf((guesses & (signs > 0)).sum(1) - 1, 4500, guesses.sum(1), 2250)
    np.testing.assert_allclose(bounds.soft_log_p_values(guesses, signs), expected, atol=1e-3)


@pytest.mark.parametrize("m", [6, 400])
def test_no_information_gives_one_and_all_of_it_one_secret(m):
    signs = draw_secrets(np.random.default_rng(0), 4, m)
    weights = np.array([[np.nan] * m, [1e308] * m, -signs[2], 1e308 * signs[3]])
    expected = [0, 0, 0, -math.log(math.comb(m, m // 2))]
    np.testing.assert_allclose(bounds.soft_log_p_values(weights, signs), expected, atol=1e-9)


@pytest.mark.parametrize("signs", [[[1, 1, 2, -1]], [[1, 1, 0, 0]], [[1, -1]]])
def test_signs_that_are_no_secret_are_refused(signs):
    with pytest.raises(InputError, match="signs"):
        bounds.soft_log_p_values([[1, 2, 3, 4]], signs)
