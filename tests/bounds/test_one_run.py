"""The bounds from one run, against reference values, SciPy, and sums over all outcomes."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import jaxaudit as ja
from jaxaudit import bounds
from jaxaudit.bounds.guess_counts import GuessCounts
from jaxaudit.bounds.one_run import by_recursion
from jaxaudit.research.mechanisms import draw_secrets

EPSILON = bounds.Epsilon()


@pytest.mark.parametrize(
    ("counts", "exact", "expected"),
    [
        ((75, 100, 1000), 0.7022, [0.6876, 0.6869, 0.2695]),
        ((100, 100, 100), 3.4930, [3.4930, 3.4929, 1.7032]),
        ((1429, 1510, 100_000), 2.6798, [2.6713, 2.6677, 0.7506]),
    ],
)
def test_guesses_give_the_reference_values(counts, exact, expected):
    assert bounds.from_guesses(*counts) == pytest.approx(exact, abs=1e-4)
    found = [by_recursion(*counts, EPSILON, 0.95)]
    found += [bounds.from_guesses(*counts, g) for g in (bounds.Epsilon(1e-5), bounds.Mu())]
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("delta", "units"), [(0.0, 40), (0.02, 40), (0.04, 12), (0.2, 40)])
@pytest.mark.parametrize("epsilon", [0.0, 1.0])
def test_the_worst_mechanism_for_guesses_is_refuted_at_most_5_percent_of_the_time(
    delta, units, epsilon
):
    """It tells every coin with probability δ, and else answers by randomised response."""
    right, guarantee = np.arange(units + 1), bounds.Epsilon(delta)
    law = (1 - delta) * stats.binom.pmf(right, units, special.expit(epsilon)) + delta * (
        right == units
    )
    found = [bounds.from_guesses(int(count), units, units, guarantee) for count in right]
    assert law @ np.greater(found, epsilon) <= 0.05
    assert (found[-1] > 0) == (delta < 0.05)


@pytest.mark.parametrize(
    ("table", "expected"), [((50, 50, 40, 10), 0.92), ((200, 200, 200, 0), 4.45)]
)
def test_a_table_gives_the_reference_values(table, expected):
    assert bounds.from_tables([table]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("table", [(30, 20, 25, 4), (7, 90, 7, 30), (10, 10, 5, 5), (5, 5, 0, 0)])
def test_one_table_is_half_the_log_of_fishers_lower_limit(table):
    high, low, a, b = table
    odds = stats.contingency.odds_ratio([[a, high - a], [b, low - b]])
    limit = odds.confidence_interval(0.95, "greater").low
    assert bounds.from_tables([table]) == pytest.approx(np.log(max(1, limit)) / 2, abs=1e-5)


def test_several_tables_match_a_sum_over_all_their_secrets():
    tables = [(4, 4, 4, 0), (3, 5, 3, 1), (4, 3, 3, 0)]
    epsilon, law = bounds.from_tables(tables), np.ones(1)
    for high, low, a, b in tables:
        counts = [
            sum(j < high for j in s) for s in itertools.combinations(range(high + low), a + b)
        ]
        own = np.bincount(counts, np.exp(2 * epsilon * np.array(counts)))
        law = np.convolve(law, own / own.sum())
    assert (epsilon > 0, law[10:].sum()) == (True, pytest.approx(0.05, abs=1e-6))


def test_the_best_run_pays_for_all_the_runs():
    log_p = np.array([-3.0, -20.0, 0.0, -9.0])
    assert bounds.from_best_run(log_p, bounds.Epsilon(0.01), 0.95) == pytest.approx(
        20 + np.log(0.05 / 4 - 0.01)
    )
    assert bounds.from_best_run(log_p, bounds.Epsilon(0.0125), 0.95) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("are_coins", [False, True])
def test_a_file_that_lists_its_members_first_shows_nothing_by_that(are_coins):
    signs = np.repeat([[1, -1]], 200, axis=1)
    assert GuessCounts.of(np.zeros(signs.shape), signs, are_coins).bound(EPSILON, 0.95) == 0


def test_every_number_and_direction_of_guesses_has_its_share_of_the_error_rate():
    """Of 400 units, 400, 132 or 44 are guessed, in two directions. Three tests share that."""
    signs = draw_secrets(np.random.default_rng(0), 1, 400)
    for side in (1, -1):
        coins, balanced = (GuessCounts.of(side * signs, signs, are) for are in (True, False))
        assert coins.bound(EPSILON, 0.95) == bounds.from_guesses(
            400, 400, 400, EPSILON, 1 - 0.05 / 6
        )
        assert balanced.bound(EPSILON, 0.95) == bounds.from_tables(
            [(200, 200, 200, 0)], 1 - 0.05 / 18
        )
    assert balanced.bound(bounds.Epsilon(one_sided=True), 0.95) == 0


def test_a_swap_is_two_steps():
    """Where δ > 0, the 400 pairs of four balanced runs give half of what as many coins would."""
    signs = draw_secrets(np.random.default_rng(0), 4, 200)
    found = GuessCounts.of(signs, signs, False).bound(bounds.Epsilon(1e-12), 0.95)
    assert found == pytest.approx(special.logit((0.05 / 16) ** (1 / 400)) / 2, abs=0.02)


def test_one_balanced_run_counts_as_coins_that_happened_to_be_balanced():
    signs = draw_secrets(np.random.default_rng(0), 1, 400)
    level = 0.05 / 18 * stats.binom.pmf(200, 400, 0.5)
    for counts in (GuessCounts.of(signs, signs, False), GuessCounts.perfect(400, 1)):
        found = counts.bound(bounds.Epsilon(1e-12), 0.95)
        assert found == pytest.approx(special.logit(level ** (1 / 400)), abs=1e-3)


@pytest.mark.parametrize(
    "call", [lambda: bounds.from_guesses(5, 4, 9), lambda: bounds.from_tables([(3, 3, 4, 0)])]
)
def test_impossible_counts_are_refused(call):
    with pytest.raises(ja.InputError):
        call()
