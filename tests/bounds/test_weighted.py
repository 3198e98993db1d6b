"""P-values and bets where secrets are not balanced, against sums over all secrets."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from jaxaudit import bounds
from jaxaudit.bounds.per_unit import Bets
from jaxaudit.game.designs import Secrets


def by_listing(weights, signs, log_odds):
    secrets = np.array([*itertools.combinations(range(len(signs)), (signs > 0).sum())])
    chances = special.softmax(log_odds[secrets].sum(1))
    return np.log(chances[weights[secrets].sum(1) >= weights[signs > 0].sum()].sum())


def test_chernoffs_bound_gives_the_reference_value():
    places = np.arange(20)
    signs = np.where(places + places % 3 > 15, 1, -1)
    found = bounds.soft_log_p_values([places], [signs], rough=True, log_odds=np.zeros((1, 20)))
    assert found == pytest.approx([-7.1388], abs=1e-4)


@pytest.mark.parametrize(("m", "k"), [(2, 1), (7, 2), (12, 9), (16, 8), (18, 4), (30, 27), (40, 1)])
@pytest.mark.parametrize("spread", [0, 1])
def test_the_p_value_is_that_of_listing_all_secrets_of_its_size(m, k, spread):
    rng = np.random.default_rng(m)
    for shift in (0, 6, 12, 30):
        signs = rng.permutation(np.where(np.arange(m) < k, 1, -1))
        weights = (rng.integers(-16, 17, m) + shift * signs).clip(-24, 24)
        weights[:2] = -24, 24  # So that rounding to the levels changes nothing.
        log_odds = spread * rng.integers(-2, 3, m).astype(float)
        exact, odds = by_listing(weights, signs, log_odds), log_odds[None] if spread else None
        found, rough = (
            bounds.soft_log_p_values([weights], [signs], rough=is_rough, log_odds=odds)[0]
            for is_rough in (False, True)
        )
        assert exact - 1e-9 <= min(found, rough)
        assert found <= exact + 0.05 or exact > np.log(0.3)


def test_many_units_of_two_weights_give_the_hypergeometric_tail():
    signs, weights = (
        np.repeat([1, -1, 1, -1], [150, 850, 250, 3750]),
        np.repeat([1, 0], [1000, 4000]),
    )
    expected = stats.hypergeom.logsf(149, 5000, 1000, 400)
    assert bounds.soft_log_p_values([weights], [signs]) == pytest.approx([expected], abs=1e-3)


def test_a_run_with_nothing_to_guess_is_no_evidence():
    signs = np.array([[1] * 20, [-1] * 20, [1, -1] * 10])
    log_odds = np.vstack([np.zeros((2, 20)), np.inf * signs[2]])
    assert bounds.soft_log_p_values(signs, signs, log_odds=log_odds).tolist() == [0, 0, 0]
    assert np.isnan(Bets.on(signs, signs, log_odds).shares).all()


def test_the_odds_in_liras_design_are_those_of_all_its_matrices():
    columns = np.array([c for c in itertools.product([1, -1], repeat=5) if sum(c) == -1])
    chances = Secrets.of(columns.T, "lira").chances
    for run, place in np.ndindex(chances.shape):
        alike = (columns[:, :run] == columns[place, :run]).all(1)
        assert chances[run, place] == pytest.approx((columns[alike, run] > 0).mean())


@pytest.mark.parametrize("seen", [1, 2, 4])
def test_an_attack_that_only_knows_the_odds_wins_no_bet_on_average(seen):
    log_odds = np.array([-2.0, -1, 0, 0.5, 1, 2, 3])
    signs = np.array([s for s in itertools.product([1, -1], repeat=7) if s.count(1) == seen])
    chances, weights = special.softmax((signs > 0) @ log_odds), np.tile(log_odds, (len(signs), 1))
    fair, naive = Bets.on(weights, signs, weights), Bets.on(weights, signs)
    assert (chances @ fair.shares <= np.exp(fair.log_cuts[0])).all()
    assert (chances @ naive.shares > np.exp(naive.log_cuts[0])).any()
