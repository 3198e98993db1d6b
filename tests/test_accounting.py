"""The accountant, against integrals, the Gaussian mechanism and Google's dp-accounting."""

import numpy as np
import pytest
from scipy import stats

from jaxaudit import accounting, gaussian


@pytest.mark.parametrize(
    ("noise", "rate", "group", "epsilon"), [(1, 0.3, 1, 1), (2, 0.5, 3, 0.4), (0.7, 0.9, 1, 0.1)]
)
def test_two_steps_match_the_integral_over_both_releases(noise, rate, group, epsilon):
    x, counts = np.linspace(-9 * noise, group + 9 * noise, 1500), np.arange(group + 1)
    first = stats.norm.pdf(x[:, None], counts, noise) @ stats.binom.pmf(counts, group, rate)
    p, q = (np.outer(f, f) / f.sum() ** 2 for f in (first, stats.norm.pdf(x, 0, noise)))
    exact = max((a - np.exp(epsilon) * b).clip(0).sum() for a, b in ((p, q), (q, p)))
    found = accounting.delta_of(epsilon, noise, rate=rate, steps=2, group=group)
    assert found == pytest.approx(exact, rel=1e-3)


def test_sampling_nearly_all_is_the_gaussian_mechanism_and_never_below_it():
    exact = np.exp(gaussian.log_delta(3, np.sqrt(100) / 12))
    assert exact <= accounting.delta_of(3, 12, rate=1 - 1e-12, steps=100) < 1.001 * exact


@pytest.mark.parametrize(
    ("settings", "noise", "epsilon"),
    [  # The ε at δ = 1e-5 of dp-accounting 0.7.0's privacy loss distributions.
        ({"rate": 0.01, "steps": 1000}, 0.959256, 1.99929),
        ({"rate": 0.5, "steps": 10}, 6.178718, 0.99988),
        ({"rate": 0.1, "steps": 50, "group": 3}, 4.507193, 1.99979),
    ],
)
def test_the_noise_is_that_of_another_accountant(settings, noise, epsilon):
    assert noise <= accounting.least_noise(epsilon, 1e-5, **settings) < 1.001 * noise
