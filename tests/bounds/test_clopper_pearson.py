import itertools
import math

import pytest
from scipy import stats

from jaxaudit import InputError, bounds


@pytest.mark.parametrize("errors", [(0, 0), (0, 30), (10, 12), (25, 25)])
def test_two_unlearned_models_give_between_half_and_all_of_it(errors):
    low, high = (stats.binomtest(k, 50).proportion_ci(0.95).high for k in errors)
    whole = max(0, math.log((1 - high) / low))  # Were one of the two the reference itself.
    assert whole / 2 - 1e-9 <= bounds.pairwise(errors, (50, 50)) <= whole


@pytest.mark.parametrize(("epsilon", "delta", "p"), [(0.3, 0, 0.1), (1, 0, 0.18), (0.5, 0.1, 0.02)])
def test_exact_false_alarms_on_the_least_favourable_pair(epsilon, delta, p):
    """An event has probability p, F(p) and F(F(p)) under one model, the reference and the other."""

    def most(p):
        return min(1, math.exp(epsilon) * p + delta, 1 - math.exp(-epsilon) * (1 - delta - p))

    alarms = sum(
        stats.binom.pmf(errors, 40, [p, 1 - most(most(p))]).prod()
        for errors in itertools.product(range(41), repeat=2)
        if bounds.pairwise(errors, (40, 40), delta=delta) > epsilon
    )
    assert 0 < alarms <= 0.05


def test_more_errors_than_trials_are_refused():
    with pytest.raises(InputError, match="errors is 6"):
        bounds.pairwise((6, 0), (5, 5))


def test_each_rate_has_half_of_the_error_rate():
    # With no errors, the limit solves (1 - rate)^100 = 0.025, and F must take it halfway to 1.
    rate = 1 - 0.025 ** (1 / 100)
    assert bounds.pairwise((0, 0), (100, 100)) == pytest.approx(math.log(0.5 / rate))
