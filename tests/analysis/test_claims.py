"""Verdicts, early stopping, and audits that grow after they were read."""

import json

import numpy as np
import pytest

import jaxaudit as ja
from jaxaudit import bounds
from jaxaudit.leaks.scores import Reading, find_leak
from tests import made_up, tiny


def program(shift):
    def scores(run):
        noise = np.random.default_rng(run.seed).normal(size=len(run.score))
        return shift * np.isin(run.score, run.forget) + noise

    return scores


def audit(out, shifts, evaluation=60, calibration=16, **settings):
    methods = {name: program(shift) for name, shift in shifts.items()}
    sizes = {"examples": 100, "pool": ja.Pool(40), "runs": ja.Runs(calibration, evaluation)}
    return ja.audit_program(methods, out=out, progress=False, **sizes, **settings)


def test_a_file_is_refuted_just_below_its_bound_and_not_just_above():
    arrays = made_up.leaky()
    found = ja.analyze(arrays, calibration_runs=24).results[0].epsilon
    outcomes = [
        ja.analyze(arrays, calibration_runs=24, claim=found + gap).verdict.outcome
        for gap in (-1e-6, 1e-6)
    ]
    assert outcomes == ["refuted", "not refuted"]


def test_a_claim_above_the_ceiling_gets_the_sizes_that_could_refute_it():
    report = ja.analyze(made_up.leaky(m=6), calibration_runs=24, claim=4)
    verdict = report.verdict
    assert verdict.outcome == "could not be refuted"
    assert (
        bounds.ceiling(m=verdict.batches_needed - 1, runs=24)
        <= 4
        < bounds.ceiling(m=verdict.batches_needed, runs=24)
    )
    assert (
        bounds.ceiling(m=6, runs=verdict.runs_needed - 1)
        <= 4
        < bounds.ceiling(m=6, runs=verdict.runs_needed)
    )
    assert f"{verdict.batches_needed} forget batches" in " ".join(str(report).split())


def test_controls_are_not_on_trial_and_the_methods_share_the_error_rate(tmp_path):
    report = audit(tmp_path, {"none": 9, "a": 0.5, "b": 0, "c": 0}, claim=15, stop_early=False)
    assert report["none"].epsilon > 15
    assert (report.verdict.outcome, [f.method for f in report.verdict.findings]) == (
        "not refuted",
        ["a", "b", "c"],
    )
    stored = ja.research.load_scores(tmp_path, "a")
    reading = Reading(find_leak(stored.scores, stored.signs, 16), 60, may_stop=True)
    assert report.verdict.findings[0].epsilon == reading.bound(bounds.Epsilon(), 1 - 0.05 / 3)
    assert 0 < report.verdict.findings[0].epsilon < report["a"].epsilon


def test_a_claim_on_controls_alone_is_refused_before_any_run(tmp_path):
    with pytest.raises(ja.InputError, match="only the controls"):
        audit(tmp_path / "audit", {"none": 1}, claim=1)
    assert not (tmp_path / "audit").exists()


def test_a_claim_has_its_own_delta_and_sides(tmp_path):
    audit(tmp_path, {"a": 9}, evaluation=20)

    def found(claim):
        return ja.load_report(tmp_path, claim=claim).verdict.findings[0].epsilon

    assert found(ja.Claim(1, 0.9)) == 0 < found(ja.Claim(1, 0.5)) < found(1)
    assert ja.load_report(tmp_path, claim=1, delta=0.5).verdict.claim.delta == 0.5


def test_it_stops_when_every_method_is_refuted_and_says_what_that_saved(tmp_path):
    report = audit(tmp_path, {"retrain": 0, "a": 3, "b": 1}, evaluation=500, claim=1)
    made = report.runs.evaluation
    assert made + report.runs_saved == 500
    assert len(list(tmp_path.glob("scores/a-*/*.npz"))) == 16 + made < 50
    assert [finding.outcome for finding in report.verdict.findings] == ["refuted"] * 2
    assert (report["b"].epsilon > 1, report["b"].bounds.chernoff) == (True, None)
    assert f"saved {report.runs_saved} of 500" in " ".join(str(report).split())
    before = tiny.stored(tmp_path, "scores/*/*")
    assert (
        ja.load_report(tmp_path)
        == report
        == audit(tmp_path, {"retrain": 0, "a": 3, "b": 1}, 500, claim=1)
    )
    assert tiny.stored(tmp_path, "scores/*/*") == before


def test_a_stopped_audit_goes_on_to_the_one_that_never_stopped(tmp_path):
    assert audit(tmp_path / "stopped", {"a": 3}, claim=1).runs_saved
    assert audit(tmp_path / "stopped", {"a": 3}) == audit(tmp_path / "whole", {"a": 3})


def test_it_does_not_stop_while_one_method_stands(tmp_path):
    report = audit(tmp_path, {"a": 3, "b": 0}, claim=1)
    assert (report.runs_saved, report.verdict.outcome) == (0, "refuted")


@pytest.mark.parametrize(
    "change", [{"evaluation": 200}, {"calibration": 30}, {"attack": "batchwise"}]
)
def test_after_a_first_reading_the_verdict_keeps_its_terms(tmp_path, change):
    audit(tmp_path, {"a": 0.5}, evaluation=10)
    stored = ja.research.load_scores(tmp_path)
    report = audit(tmp_path, {"a": 0.5}, **{"evaluation": 10} | change, claim=20, stop_early=False)
    stored = ja.research.load_scores(tmp_path) if "evaluation" in change else stored
    first = Reading(find_leak(stored.scores, stored.signs, 16), planned=10, may_stop=True)
    assert report.verdict.findings[0].epsilon == first.bound(bounds.Epsilon(), 0.95)
    assert "also read at 16 + 10 runs" in " ".join(str(report).split())


def test_more_runs_can_still_refute_what_the_first_reading_could_not(tmp_path):
    assert not audit(tmp_path, {"a": 0.4}, evaluation=2, claim=0.5).verdict.refuted
    assert audit(tmp_path, {"a": 0.4}, evaluation=400, claim=0.5).verdict.refuted


def test_a_claim_on_an_unfinished_audit_does_not_pass(tmp_path):
    audit(tmp_path, {"a": 0, "b": 0}, evaluation=5)
    next(tmp_path.glob("scores/b-*/*")).unlink()
    assert ja.load_report(tmp_path).unfinished == ("b",)
    with pytest.raises(ja.InputError, match="unfinished"):
        ja.load_report(tmp_path, claim=1)


def test_the_engine_stops_early_too(tmp_path):
    settings = tiny.memorising() | {"methods": {"idle": lambda key, model, job: model}, "claim": 1}
    settings |= {"runs": ja.Runs(16, 400), "compute": tiny.compute(chunk=8)}
    report = tiny.audit(tmp_path, **settings)
    assert report.verdict.refuted
    assert len(list(tmp_path.glob("scores/idle*/*.npz"))) == 2 + report.runs.evaluation // 8 < 8
    assert json.loads((tmp_path / "report.json").read_text())["runs_saved"] == report.runs_saved
    with pytest.raises(ja.InputError, match="one shard cannot"):
        tiny.audit(tmp_path, shard="0/2", **settings)


def test_a_convex_audit_spends_its_error_rate_over_its_readings(tmp_path):
    problem = ja.load_recipe("convex-output").problem()
    methods = {"output": ja.convex.output_perturbation(epsilon=5.0, norm=0.1)}

    def verdict(name, evaluation):
        runs = ja.Runs(1000, evaluation)
        return ja.convex.audit(
            problem, methods=methods, out=tmp_path / name, runs=runs, claim=1, delta=0.01
        ).verdict

    verdict("grown", 50)
    grown, fresh = verdict("grown", 2000), verdict("fresh", 2000)
    assert 1 < grown.findings[0].epsilon < fresh.findings[0].epsilon < 5


def test_a_stop_for_one_claim_does_not_let_a_larger_one_pass(tmp_path):
    audit(tmp_path, {"a": 1}, claim=0.5)
    with pytest.raises(ja.InputError, match=r"unfinished.* with this claim"):
        ja.load_report(tmp_path, claim=24)


def test_a_stop_for_a_new_method_drops_none_of_an_old_ones_runs(tmp_path):
    before = audit(tmp_path, {"old": 0.7})["old"]
    report = audit(tmp_path, {"new": 3}, claim=1)
    assert report.runs_saved
    assert (report["old"].exposure, report["old"].bounds.chernoff) == (
        before.exposure,
        before.bounds.chernoff,
    )


def test_a_file_that_may_grow_is_judged_at_its_planned_size_and_by_the_anytime_test():
    arrays = made_up.leaky()
    report = ja.analyze(arrays, calibration_runs=24, planned_runs=5, claim=1)
    expected = Reading(find_leak(*arrays, 24), planned=5, may_stop=True).bound(
        bounds.Epsilon(), 0.95
    )
    assert report.verdict.findings[0].epsilon == expected


def test_without_a_claim_the_title_splits_the_error_rate_too(tmp_path):
    report = audit(tmp_path, {"none": 1, "a": 1, "b": 0}, evaluation=10)
    stored = ja.research.load_scores(tmp_path, "a")
    halved = ja.research.default(stored.scores, stored.signs, calibration=16, confidence=0.975)
    assert report["a"].epsilon > report["a"].together == halved
    assert f"a has ε ≥ {str(halved)[:4]}" in report._repr_html_()
