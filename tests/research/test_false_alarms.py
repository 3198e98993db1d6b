"""A seeded slice of benchmarks/false_alarms.py."""

import runpy
from pathlib import Path

import pytest
from scipy import stats

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/false_alarms.py"))


@pytest.mark.long
@pytest.mark.parametrize("name", SCRIPT["CASES"])
def test_a_true_claim_is_seldom_refuted(name):
    audits = 20 if name.startswith(("procedure", "two_secrets")) else 100
    assert SCRIPT["count_alarms"](name, audits).max() <= stats.binom.ppf(0.99, audits, 0.05)
