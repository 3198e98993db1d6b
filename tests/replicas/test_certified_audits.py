"""Whole audits of methods with certificates, steps and sweeps, and of planted faults."""

import functools

import numpy as np
import optax
import pytest
from flax import nnx

import jaxaudit as ja
from jaxaudit import gaussian
from jaxaudit.bounds import candidates
from jaxaudit.learning.weights import add_noise, clip, map_weights
from tests import tiny

FEW, RUNS = ja.Pool(batches=4, batch_size=8, test=10), ja.Runs(60, 100)
LINEAR = functools.partial(nnx.Linear, 5, 3)


def audit(out, methods, **changes):
    settings = {
        "task": tiny.task(LINEAR),
        "pool": FEW,
        "runs": RUNS,
        "compute": tiny.compute(chunk=40),
    }
    return tiny.audit(out, methods=methods, **settings | changes)


def output_perturbation(share_of_noise):
    sigma = share_of_noise * gaussian.least_sigma(2 * 0.5, 0.3, 0.01)

    def unlearn(key, model, job):
        return map_weights(lambda w: add_noise(key, clip(w, 0.5), sigma), model), {}

    return ja.Method(unlearn, certificate=ja.Certificate(0.3, 0.01, any_start=True))


def test_a_tenth_of_the_calibrated_noise_is_caught(tmp_path):
    methods = {"sound": output_perturbation(1.0), "faulty": output_perturbation(0.1)}
    # Little is retained and the labels are random, so the secret decides much of the model.
    data = tiny.X, np.random.default_rng(0).integers(3, size=60)
    pool, runs = ja.Pool(batches=2, batch_size=8, test=43), ja.Runs(400, 1600)
    report = audit(
        tmp_path, methods, data=data, pool=pool, runs=runs, compute=tiny.compute(chunk=1000)
    )
    assert report["sound"].epsilon <= 0.3 < report["faulty"].epsilon
    assert "above the certificate of: faulty." in str(report)
    assert (report.delta, report["sound"].delta, report["sound"].bounds.chernoff) == (0, 0.01, None)
    assert ja.load_report(tmp_path).to_dict()["results"][0]["certificate"] == {
        "epsilon": 0.3,
        "delta": 0.01,
        "nominal": False,
        "any_start": True,
        "per_unit": False,
        "mu": None,
        "rho": None,
    }


def test_a_retraining_that_starts_from_the_trained_weights_is_caught(tmp_path):
    def retrain(key, model, job):
        return ja.fit(key, model, job.retain, job.task)

    report = audit(tmp_path, {"warm": retrain}, controls=True)
    assert report["warm"].epsilon > 0.5
    assert report["retrain"].epsilon == 0


def release(key, model, job):
    return model, {}


def count_models(out, method):
    found = tiny.evidence(out, method, RUNS)
    return len(np.unique(np.c_[candidates.index(found.signs), found.scores[:, -1]], axis=0))


def test_a_certificate_for_any_start_trains_each_secret_once_even_across_restarts(
    tmp_path, segments
):
    methods = {"shared": ja.Method(release, certificate=ja.Certificate(1, 0, any_start=True))}
    audit(tmp_path, methods, runs=ja.Runs(4, 1), compute=tiny.compute(), share_trainings=True)
    assert audit(tmp_path, methods, compute=tiny.compute())["shared"].shared_training
    with pytest.raises(ja.InputError, match="share_trainings was True and is now False"):
        audit(tmp_path, methods, share_trainings=False)
    assert count_models(tmp_path, "shared") == 6
    assert segments.epochs[tiny.TRAINING] == 2 * tiny.TRAINING  # Six secrets, four to a chunk.


def test_every_run_trains_by_default_and_where_steps_are_named(tmp_path):
    clipping = ja.model_clipping(epsilon=1.0, norm=1.0, noisy_steps=2, epochs=1)
    certified = ja.Method(release, certificate=ja.Certificate(1, 0, any_start=True))
    assert not audit(tmp_path, {"plain": certified})["plain"].shared_training
    audit(tmp_path, {"watched": ja.at_steps(clipping, [0])}, share_trainings=True)
    assert count_models(tmp_path, "plain") == 160
    assert len(np.unique(tiny.evidence(tmp_path, "watched", RUNS).scores[:, 0], axis=0)) == 160


def test_reproducible_training_is_shared_and_does_not_refute_retraining(tmp_path, segments):
    task = tiny.task(LINEAR, batch_size=64, init_seed=0)
    report = audit(tmp_path, {}, task=task, controls=True)
    assert segments.epochs[tiny.TRAINING] == 2 * tiny.TRAINING  # One chunk for each control.
    assert np.ptp(tiny.evidence(tmp_path, "retrain", RUNS).scores, axis=0).max() == 0
    assert (report["none"].epsilon, report["retrain"].epsilon) == pytest.approx(
        (report["none"].ceiling, 0)
    )


@pytest.mark.long
def test_a_named_step_equals_a_method_that_stops_there(tmp_path, segments):
    # The 18 retained examples make three steps an epoch.
    methods = ja.sweep("tune", ja.finetune, epochs=[0, 1, 2])
    methods["watched"] = ja.at_steps(ja.finetune(epochs=2), [0, 3])
    report = audit(tmp_path, methods, compute=tiny.compute(chunk=160))
    assert segments.epochs[tiny.TRAINING] == tiny.TRAINING
    ends = [tiny.evidence(tmp_path, f"tune[epochs={epochs}]", RUNS) for epochs in range(3)]
    views = tiny.evidence(tmp_path, "watched", RUNS).scores
    np.testing.assert_allclose(views, np.hstack([end.scores for end in ends]), atol=1e-5)
    assert [view.step for view in report["watched"].steps] == [0, 3]
    assert report["watched"].steps[0].epsilon == pytest.approx(
        report["tune[epochs=0]"].epsilon,
        abs=0.1,  # The two steps split its error rate.
    )
    assert "at step 3" in str(report)
    with pytest.raises(ja.InputError, match="steps was"):
        audit(tmp_path, {"watched": ja.at_steps(ja.finetune(epochs=2), [1])})


@pytest.mark.parametrize(("steps", "message"), [([7], "takes 6 steps"), ([2, 2], "must rise")])
def test_steps_that_cannot_be_watched_are_refused(tmp_path, steps, message):
    with pytest.raises(ja.InputError, match=message):
        audit(tmp_path, {"watched": ja.at_steps(ja.finetune(epochs=2), steps)})


def test_training_under_a_norm_stays_within_it(tmp_path):
    def norm(key, model, job):
        return model, {"norm": optax.tree.norm(nnx.state(model))}

    report = audit(tmp_path, {"norm": ja.Method(norm)}, task=tiny.task(LINEAR, max_norm=0.2))
    assert report["norm"].diagnostics["norm"] == pytest.approx(0.2, rel=0.02)
