"""The table in scripts/check_guards.py, and the guards that span several rooms."""

import functools
import itertools
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flax import nnx
from scipy import stats

import jaxaudit as ja
from jaxaudit.analysis.intervals import RESAMPLES
from jaxaudit.analysis.privleak import _worst
from jaxaudit.convex.experiment import _toss
from jaxaudit.data import from_arrays
from jaxaudit.engine import Program
from jaxaudit.game.split import divide
from jaxaudit.learning.validation import validated
from jaxaudit.replicas.by_secret import choose_shared
from jaxaudit.replicas.stages import trace_methods
from jaxaudit.store import Folder
from jaxaudit.unlearning import CONTROLS
from tests import tiny

SCRIPT = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[1] / "scripts/check_guards.py"))
)
ANY_START = replace(CONTROLS["none"], certificate=ja.Certificate(2, 0, any_start=True))


def test_every_guard_in_the_table_can_be_removed_and_names_one_test():
    for guard in SCRIPT.GUARDS:
        assert guard.without != guard.text
        compile(SCRIPT.removed(guard), guard.file, "exec")
        assert len(SCRIPT.node_ids(guard.test)) == 1, guard.test


@pytest.mark.parametrize(
    ("outcome", "is_noticed"),
    [
        ('<failure message="assert 1 == 2"/>', True),
        ('<failure message="Failed: DID NOT RAISE InputError"/>', True),
        ("<failure message=\"NameError: name 'x' is not defined\"/>", False),
        ('<error message="assert 1 == 2"/>', False),
        ("", False),
    ],
)
def test_only_a_failed_assertion_counts_as_noticing(tmp_path, outcome, is_noticed):
    (tmp_path / "results.xml").write_text(f"<testsuite><testcase>{outcome}</testcase></testsuite>")
    assert SCRIPT.is_noticed(tmp_path / "results.xml") == is_noticed


def shares(methods, **settings):
    data = from_arrays((tiny.X, tiny.Y))
    task = validated(tiny.task(**settings), data)
    stages = trace_methods(task, methods, data, divide(data, tiny.POOL, 0))
    return [own.by_secret for own in stages.values()]


def test_random_training_is_shared_only_under_a_certificate_for_any_start():
    others = replace(ANY_START, certificate=ja.Certificate(2, 0))
    methods = {"any": ANY_START, "other": others, "none": CONTROLS["none"]}
    methods["watched"] = replace(
        ja.finetune(epochs=1), certificate=ANY_START.certificate, steps=(0,)
    )
    assert shares(methods) == [False] * 4
    assert [choose_shared(methods, 12, wish, {}) for wish in (True, None)] == [{"any"}, set()]


@pytest.mark.parametrize(("roundings", "expected"), [([7], 1), ([7, 8], 2)])
def test_training_that_draws_nothing_is_shared_only_if_the_device_repeats_it(
    tmp_path, segments, monkeypatch, roundings, expected
):
    checksums = itertools.cycle(roundings)
    monkeypatch.setattr(Program, "rounding", lambda *arguments: next(checksums))
    task = tiny.task(functools.partial(nnx.Linear, 5, 3), batch_size=64, init_seed=0)
    pool, compute = ja.Pool(batches=4, batch_size=8, test=10), tiny.compute(chunk=40)
    settings = {"task": task, "pool": pool, "compute": compute, "runs": ja.Runs(4, 40)}
    tiny.audit(tmp_path, methods={"exact": CONTROLS["retrain"]}, attack="batchwise", **settings)
    assert segments.epochs[tiny.TRAINING] == expected * tiny.TRAINING  # Chunks of 40 trainings.


def test_shared_trainings_are_made_again_where_a_restart_rounds_differently(
    tmp_path, segments, monkeypatch
):
    task = tiny.task(functools.partial(nnx.Linear, 5, 3), batch_size=64, init_seed=0)
    pool, compute = ja.Pool(batches=4, batch_size=8, test=10), tiny.compute(chunk=40)

    def trainings(evaluation, rounding):
        monkeypatch.setattr(Program, "rounding", lambda *arguments: rounding)
        segments.epochs.clear()
        settings = {"task": task, "pool": pool, "compute": compute, "runs": ja.Runs(4, evaluation)}
        tiny.audit(tmp_path, methods={"exact": CONTROLS["retrain"]}, attack="batchwise", **settings)
        return segments.epochs[tiny.TRAINING] // tiny.TRAINING

    assert [trainings(40, 7), trainings(80, 7), trainings(120, 8)] == [1, 0, 1]


def test_a_claim_that_shared_trainings_cannot_test_is_refused_before_any_run(tmp_path):
    with pytest.raises(ja.InputError, match="share a trained model"):
        tiny.audit(tmp_path / "audit", methods={"mine": ANY_START}, claim=1, share_trainings=True)
    assert not (tmp_path / "audit").exists()


def test_the_controls_come_unasked_and_do_not_speak_for_another_training(tmp_path):
    none = CONTROLS["none"]
    own = ja.Method(none.unlearn, lambda key, job: none.train(key, job), caveat="Mine.")
    settings = {"pool": tiny.POOL, "runs": tiny.RUNS, "shard": "0/100"}  # It has no run to make.
    ja.audit(tiny.task(), (tiny.X, tiny.Y), methods={"own": own}, out=tmp_path, **settings)
    entries = Folder.open(tmp_path).manifest.methods
    assert [name for name, entry in entries.items() if not entry.caveat] == ["none", "retrain"]
    assert entries["own"].caveat.startswith("Mine. Its training is not that of the controls")


def test_a_convex_draws_noise_tells_nothing_of_its_coin():
    coins, noise = map(np.asarray, _toss(np.uint32(0), np.int32(ja.Runs(500, 500).all()), 2))
    assert np.abs(np.corrcoef(coins, noise.T)[0, 1:]).max() < 4 / np.sqrt(1000)


def test_the_worst_of_two_designs_has_half_of_the_error_rate():
    resampled = np.random.default_rng(0).normal(1, 0.1, RESAMPLES)
    keys = [(design, "mine", "loss") for design in ("random", "canary")]
    cells = {key: SimpleNamespace(design=key[0], privleak=1, perplexity=1) for key in keys}
    found = _worst("mine", "loss", cells, dict.fromkeys(keys, np.r_[1, resampled, 1, 1]), 0.9)
    expected = stats.t.interval(0.95, RESAMPLES, 1, resampled.std(ddof=1))
    assert (found.privleak.low, found.privleak.high) == pytest.approx(expected)
