"""Orderings that hold for every input."""

from hypothesis import given, settings, strategies as st

from jaxaudit import bounds

SLACK = 1e-6
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def rank(overlaps, *, m, r, **levels):
    return bounds.from_log_p_values(bounds.log_p_values(overlaps, m=m, r=r), **levels)


any_bound = st.sampled_from([bounds.chernoff, bounds.median, bounds.direct, rank])


@st.composite
def evidence(draw):
    m = draw(st.integers(2, 120))
    r = 2 * draw(st.integers(1, m // 2))
    # Counting down from r makes most examples strong enough for a bound above 0.
    most_wrong = draw(st.integers(0, r))
    wrong = draw(st.lists(st.integers(0, most_wrong), min_size=1, max_size=40))
    return [r - count for count in wrong], {"m": m, "r": r}


def ordered_pair(low, high):
    return st.tuples(st.floats(low, high), st.floats(low, high)).map(sorted)


@quick
@given(any_bound, evidence(), st.data())
def test_better_overlaps_never_lower_a_bound(bound, case, data):
    overlaps, game = case
    better = [data.draw(st.integers(overlap, game["r"])) for overlap in overlaps]
    assert bound(better, **game) >= bound(overlaps, **game) - SLACK


@quick
@given(st.sampled_from([bounds.direct, rank]), evidence(), ordered_pair(0, 0.5))
def test_more_delta_never_raises_a_bound(bound, case, deltas):
    overlaps, game = case
    less, more = (bound(overlaps, **game, delta=delta) for delta in deltas)
    assert more <= less + SLACK


@quick
@given(any_bound, evidence(), ordered_pair(0.5, 0.9999))
def test_more_confidence_never_raises_a_bound(bound, case, confidences):
    overlaps, game = case
    less, more = (bound(overlaps, **game, confidence=level) for level in confidences)
    assert more <= less + SLACK


@quick
@given(evidence())
def test_direct_is_never_below_chernoff(case):
    overlaps, game = case
    assert bounds.direct(overlaps, **game) >= bounds.chernoff(overlaps, **game) - SLACK


@quick
@given(any_bound, evidence())
def test_bounds_lie_between_zero_and_the_ceiling(bound, case):
    overlaps, game = case
    assert 0 <= bound(overlaps, **game) <= bounds.ceiling(m=game["m"], runs=len(overlaps)) + SLACK
