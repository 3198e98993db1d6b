"""The bound for one unit, against counts by hand, exact means and mechanisms of known ε."""

import itertools

import numpy as np
import pytest
from scipy import special

from jaxaudit import bounds
from jaxaudit.bounds.per_unit import Bets, unit_p_values
from jaxaudit.research.mechanisms import draw_secrets


def test_a_seen_unit_is_ranked_among_the_unseen_and_ties_count_against_it():
    found = unit_p_values(np.array([[3.0, 1, 2, 2, 0, 5]]), np.arange(6)[None] < 3, np.ones((1, 6)))
    assert found[0].tolist() == [0.5, 0.75, 0.75, np.inf, np.inf, np.inf]


@pytest.mark.parametrize(
    ("runs", "guarantee", "expected"),
    [
        (64, bounds.Epsilon(), 5.2029),
        (64, bounds.Epsilon(0.01), 5.1918),
        (64, bounds.Mu(), 3.8896),
        (8, bounds.Epsilon(), 4.5225),
    ],
)
def test_a_perfect_attack_gives_the_reference_values_which_are_the_ceiling(
    runs, guarantee, expected
):
    signs = draw_secrets(np.random.default_rng(0), runs, 400)
    assert bounds.per_unit_bound(signs, signs, guarantee) == pytest.approx(expected, abs=1e-4)
    assert Bets.perfect(400, runs).bound(guarantee, 0.95) == pytest.approx(expected, abs=1e-4)


def test_the_ceiling_follows_the_size_of_a_large_pool():
    assert Bets.perfect(200_000, 64).bound(bounds.Epsilon(), 0.95) == pytest.approx(11.4, abs=0.1)


@pytest.mark.parametrize(("m", "seen"), [(2, 1), (5, 2), (6, 3), (7, 1)])
@pytest.mark.parametrize("epsilon", [0.0, 1.0])
def test_over_all_secrets_and_outputs_no_share_has_a_mean_above_the_claim(m, seen, epsilon):
    """Randomised response on each bit, whose ε for one unit is exact. Most weights tie."""
    outputs = np.array([*itertools.product([1, -1], repeat=m)])
    secrets = outputs[(outputs > 0).sum(1) == seen]
    signs, weights = np.repeat(secrets, len(outputs), 0), np.tile(outputs, (len(secrets), 1))
    chances = special.expit(epsilon * signs * weights).prod(1) / len(secrets)
    for nudge in (0, 0.1):
        bets = Bets.on(weights + nudge * np.arange(m), signs)
        allowed = bounds.Epsilon().most(bets.log_cuts[0], epsilon)
        assert (chances @ bets.shares <= allowed).all()
    if not epsilon:  # Without ties or a leak, the p-values are exactly uniform.
        assert chances @ bets.shares == pytest.approx(allowed)


def test_runs_that_reveal_every_unit_with_probability_delta_refute_nothing():
    """Pooling the guesses of all units as if they were independent would refute ε = 0 here."""
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        signs = draw_secrets(rng, 32, 100)
        weights = np.where(rng.random((32, 1)) < 0.1, 9 * signs, rng.normal(size=signs.shape))
        alarms += bounds.per_unit_bound(weights, signs, bounds.Epsilon(0.1)) > 0
    assert alarms <= 5


def test_randomised_response_is_nearly_recovered_and_not_exceeded():
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        signs = draw_secrets(rng, 32, 100)
        told = np.where(rng.random(signs.shape) < special.expit(1), signs, -signs)
        found.append(bounds.per_unit_bound(told + rng.random(signs.shape), signs))
    assert 0.75 < np.median(found) <= max(found) < 1


def test_a_one_sided_claim_is_not_refuted_by_units_that_are_surely_unseen():
    """An unseen unit says so half of the time, which P ≤ 2·Q allows and Q ≤ e^ε·P does not."""
    rng = np.random.default_rng(0)
    signs = draw_secrets(rng, 64, 200)
    weights = rng.random(signs.shape) - ((signs < 0) & (rng.random(signs.shape) < 0.5))
    assert bounds.per_unit_bound(weights, signs) > 3
    assert 0.4 < bounds.per_unit_bound(weights, signs, bounds.Epsilon(one_sided=True)) < np.log(2)


def test_weights_that_are_missing_or_constant_show_nothing():
    signs = np.tile(np.repeat([1, -1], 20), (16, 1))
    for value in (np.nan, np.inf, 3.0):
        assert bounds.per_unit_bound(np.full(signs.shape, value), signs) == 0
