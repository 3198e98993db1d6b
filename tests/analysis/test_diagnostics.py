"""Which units leak, and which method leaks less."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxaudit as ja
from jaxaudit.analysis.comparisons import compare
from jaxaudit.analysis.p_values import find_leak
from jaxaudit.analysis.units import discoveries, log_e_values, measure_units
from jaxaudit.game.designs import Secrets
from jaxaudit.research.mechanisms import draw_secrets
from tests import made_up, tiny


def test_the_units_that_leak_are_named_with_their_rates_and_intervals(tmp_path):
    rng = np.random.default_rng(0)
    signs = draw_secrets(rng, 64, 40)
    scores = rng.normal(size=signs.shape) + 2.0 * signs * (np.arange(40) % 4 == 0)
    rows = made_up.csv_rows(scores, signs)
    for row in rows[1:]:
        row[1] = f"=id{int(row[1]):02}"
    (tmp_path / "scores.csv").write_text(made_up.as_text(rows))
    report = ja.analyze(tmp_path / "scores.csv", calibration_runs=16, out=tmp_path / "audit")
    table = pd.read_csv(tmp_path / "audit/examples.csv")
    assert table.id[table.exposed].tolist() == [f"'=id{j:02}" for j in range(0, 40, 4)]
    assert report["method"].exposed == 10
    hits = (find_leak(scores, signs, 16).weights * signs[16:] > 0).sum(0)
    assert report.examples().hit_rate.tolist() == pytest.approx(hits / 48)
    intervals = [stats.binomtest(int(count), 48).proportion_ci() for count in hits]
    np.testing.assert_allclose(table[["low", "high"]], intervals, atol=1e-9)


def test_an_audit_of_our_own_has_each_units_examples_and_labels(reference):
    table = ja.load_report(reference).examples()
    assert (len(table), (reference / "examples.csv").exists()) == (8, True)
    for ids, labels in zip(table.id, table.label, strict=True):
        assert {*map(int, labels.split())} == {*tiny.Y[[*map(int, ids.split())]]}


def test_by_luck_alone_a_units_likelihood_ratio_has_a_mean_of_1():
    signs = np.array([*itertools.product([1, -1], repeat=4)]).T
    log_odds = np.tile([[-1.0], [0], [2], [0.5]], 16)
    chances = (1 / (1 + np.exp(-signs * log_odds))).prod(0)
    found = log_e_values(np.tile([[1], [0], [1], [-1]], 16), Secrets(signs, "lira", log_odds))
    assert chances @ np.exp(found) == pytest.approx(1)


def test_discoveries_are_those_of_benjamini_and_hochberg_on_the_reciprocals():
    log_e = np.random.default_rng(0).normal(2, 3, 200)
    expected = stats.false_discovery_control(np.exp(-log_e).clip(0, 1)) <= 0.05
    assert (discoveries(log_e).tolist(), 10 < expected.sum() < 190) == (expected.tolist(), True)


def test_an_attack_that_always_says_seen_exposes_nothing_where_most_are_seen():
    signs = np.where(np.random.default_rng(0).random((200, 50)) < 0.9, 1, -1)
    found = measure_units(np.ones(signs.shape), Secrets(signs), np.arange(50)[:, None], None)
    assert (found.hit_rates.min() > 0.8, found.is_exposed.any()) == (True, False)


@pytest.mark.long
def test_a_comparison_is_the_paired_t_interval_and_tells_close_methods_apart(tmp_path):
    report = made_up.audit(tmp_path, {"mine": 1.9, "none": 2.0, "retrain": 0}, evaluation=24)
    evidence = []
    for method in ("mine", "none"):
        stored = ja.research.load_scores(tmp_path, method)
        evidence.append(-find_leak(stored.scores, stored.signs, 16).log_p)
    (found,) = report.comparisons
    assert (found.method, found.against) == ("mine", "none")
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_rel(*evidence).confidence_interval()
    )
    assert found.high < 0 < stats.ttest_ind(*evidence).confidence_interval().high
    page = (tmp_path / "report.html").read_text()
    assert 'Which method leaks less <span class="badge">diagnostic' in page


def test_many_methods_are_compared_with_none_and_with_the_least_leaky_one():
    log_p = {f"m{n}": np.array([-1.0 - n]) for n in range(30)} | {"none": np.array([-99.0])}
    found = compare(log_p, 0.95)
    assert ({c.against for c in found}, len(found), found[0].low) == ({"none", "m0"}, 59, None)


def test_with_coins_a_guess_from_the_other_units_alone_exposes_nothing():
    signs = np.random.default_rng(0).choice(np.int8([1, -1]), (4096, 10))
    weights = signs - signs.sum(1, keepdims=True)
    found = measure_units(weights, Secrets.of(signs, "coins"), np.arange(10)[:, None], None)
    assert not found.is_exposed.any()
