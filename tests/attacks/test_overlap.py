import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

from jaxaudit.attacks import count_overlaps

M, RS = 7, np.array([2, 4, 6])


def by_hand(weights, signs, r):
    order = sorted(range(M), key=lambda j: 0 if math.isnan(weights[j]) else weights[j])
    guesses = [(j, -1) for j in order[: r // 2]] + [(j, 1) for j in order[-r // 2 :]]
    return sum(signs[j] == guess and not math.isnan(weights[j]) for j, guess in guesses)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([-math.inf, -2, -0.0, 0, 1, 1e30, math.nan]), min_size=M, max_size=M),
    st.permutations([1, 1, 1, -1, -1, -1, -1]),
)
def test_overlaps_match_a_count_by_hand(weights, signs):
    found = count_overlaps(np.array([weights], np.float32), np.array([signs]), RS)
    assert [found[r][0] for r in RS] == [by_hand(weights, signs, r) for r in RS]


@pytest.mark.parametrize("weights", [[0] * 6, [1, 1, 0, 0, 0, 1]])
def test_ties_are_worth_exactly_chance_over_all_secrets(weights):
    signs = np.array(sorted(set(itertools.permutations([1, 1, 1, -1, -1, -1]))))
    overlaps = np.array([*count_overlaps(np.tile(weights, (20, 1)), signs, RS).values()])
    np.testing.assert_allclose(overlaps.mean(1), RS / 2)
    shares = np.bincount(overlaps[-1])[::2] / 20
    np.testing.assert_allclose(shares, stats.hypergeom(6, 3, 3).pmf(range(4)))
