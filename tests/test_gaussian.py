import math

import numpy as np
import pytest
from scipy import integrate, stats

from jaxaudit import InputError, gaussian


@pytest.mark.parametrize(
    ("epsilon", "delta", "sigma"),
    [
        (0.1, 0.01, 9.54182),
        (1, 0.01, 1.87788),
        (10, 0.01, 0.35010),
        (100, 0.01, 0.08285),
        (800, 0.01, 0.02648),
        (1, 1e-3, 2.57466),
        (1, 1e-5, 3.73063),
    ],
)
def test_known_noise_scales(epsilon, delta, sigma):
    assert gaussian.least_sigma(3.0, epsilon, delta) / 3 == pytest.approx(sigma, abs=6e-6)


@pytest.mark.parametrize(("epsilon", "ratio"), [(0.1, 0.3), (1, 1), (5, 2), (2, 8)])
def test_delta_is_the_integral_of_the_excess_density(epsilon, ratio):
    x = np.linspace(-15, 25, 400_001)
    excess = np.maximum(0, stats.norm.pdf(x, ratio) - math.exp(epsilon) * stats.norm.pdf(x))
    expected = integrate.trapezoid(excess, x)
    assert math.exp(gaussian.log_delta(epsilon, ratio)) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("epsilon", "delta"), [(0, 0.01), (math.inf, 0.01), (1, 0), (1, 1)])
def test_targets_that_noise_cannot_meet_are_refused(epsilon, delta):
    with pytest.raises(InputError):
        gaussian.least_sigma(1.0, epsilon, delta)
