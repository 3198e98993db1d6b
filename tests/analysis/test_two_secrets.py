"""The two-sample test at m = 2."""

import numpy as np
import pytest
from scipy import special

from jaxaudit import bounds
from jaxaudit.analysis.allowances import Allowance
from jaxaudit.analysis.calibrated import Calibrated
from jaxaudit.analysis.p_values import find_leak
from jaxaudit.analysis.two_secrets import TwoSecrets
from jaxaudit.game.designs import Secrets
from jaxaudit.research.mechanisms import draw_secrets

ALLOWED = [Allowance(10_000, 1.0, bounds.Epsilon())]


@pytest.fixture(scope="module")
def found():
    """The reference gives a rare output 10% of the time. One secret gives it e times as often, and
    the other e times less often, so ε is 1 and the two secrets are 2 apart."""
    rng = np.random.default_rng(0)
    signs = draw_secrets(rng, 12_000, 2)
    is_rare = rng.random(12_000) < 0.1 * np.exp(signs[:, 0])
    scores = np.c_[is_rare + rng.normal(0, 0.2, 12_000), np.zeros(12_000)]
    leak = find_leak(scores, signs, 2000, "shrunk")
    usual = Calibrated(leak, Secrets(signs[2000:]), ALLOWED, 10_000)
    return usual, TwoSecrets(leak, scores, Secrets(signs), ALLOWED, 10_000)


def test_a_leak_in_the_tail_is_found_and_counted_as_two_steps(found):
    usual, both = (each.bound(bounds.Epsilon(), 0.95) for each in found)
    assert usual < special.logit(0.5 + 0.05 * (np.e - 1 / np.e)) < 0.7 < both < 1
    assert found[1].per_unit(bounds.Epsilon(), 0.95) == both


def test_the_usual_test_keeps_half_of_the_error_rate_and_all_of_a_one_sided_claim(found):
    one_sided = bounds.Epsilon(one_sided=True)
    assert found[1].bound(one_sided, 0.2) == pytest.approx(found[0].bound(one_sided, 0.6))
    assert found[1].bound(one_sided, 0.2) > 0
