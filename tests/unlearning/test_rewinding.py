import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import linen, nnx

import jaxaudit as ja
from jaxaudit.data import from_arrays
from jaxaudit.engine import jaxprs
from jaxaudit.learning.validation import validated
from jaxaudit.store import Folder
from jaxaudit.unlearning import Context, rewinding
from tests import by_hand, tiny
from tests.by_hand import FORGET, RETAIN

JOB = by_hand.job(model=lambda rngs: by_hand.start(), batch_size=16, epochs=6)
CONSTANTS = {"smoothness": 1.0, "gradient_bound": 2.0}


def calibrated(task=JOB.task, **settings):
    return ja.rewind(rewind_steps=2, **settings).build(Context(task, 10, 6, pilot=None))


def release(method):
    key = jax.random.key(0)
    return method.unlearn(key, method.train(key, JOB), JOB)


def test_the_known_sensitivity():
    found = rewinding.sensitivity(40, 5, 0.01, retained=40_500, forgotten=2250, **CONSTANTS)
    assert found == pytest.approx(2 * 2250 * 2.0 * 0.46679 / 42_750, rel=1e-5)


def test_it_takes_the_last_steps_again_on_the_retain_set_and_adds_noise():
    weights = by_hand.weights(by_hand.start())
    for rows in [[*RETAIN, *FORGET]] * 4 + [RETAIN] * 2:
        weights = weights - 0.3 * by_hand.gradient(weights, rows)
    plain = calibrated(epsilon=None)
    assert plain.certificate is None
    np.testing.assert_allclose(by_hand.weights(release(plain)[0]), weights, atol=1e-5)

    noisy = calibrated(epsilon=1.0, **CONSTANTS)
    assert noisy.certificate == ja.Certificate(1.0, 1e-3, nominal=True, mu=noisy.certificate.mu)
    assert ja.gaussian.log_delta(1.0, noisy.certificate.mu) == pytest.approx(np.log(1e-3))
    sigma = 2.57466 * 2 * 6 * 2.0 / 16 * ((1 + 0.3 * 16 / 10) ** 4 - 1) * 1.3**2
    model, diagnostics = release(noisy)
    assert diagnostics["sigma"] == pytest.approx(sigma, rel=1e-5)
    assert 0.5 < np.std(by_hand.weights(model) - weights) / sigma < 1.6


def test_too_high_a_rate_gets_the_noise_and_no_certificate():
    method = calibrated(epsilon=1.0, smoothness=3.0, gradient_bound=1.0)
    assert method.certificate is None
    assert "at most 0.267" in method.caveat


def test_dropout_gets_no_certificate():
    task = tiny.task(lambda rngs: nnx.Dropout(0.5, rngs=rngs), batch_size=16)
    assert calibrated(task, epsilon=1.0, **CONSTANTS).certificate is None


@pytest.mark.parametrize(
    "changes", [{}, {"batch_size": 16, "optimizer": ja.Optimizer(0.1, "cosine")}]
)
def test_other_trainings_are_refused(changes):
    with pytest.raises(ja.InputError, match="full-batch descent"):
        calibrated(tiny.task(**changes), epsilon=1.0, **CONSTANTS)


def test_estimates_use_the_retain_set_alone_and_lie_under_the_true_bounds(tmp_path):
    task = tiny.task(functools.partial(nnx.Linear, 5, 3), batch_size=64, epochs=5)
    methods = {"rewind": ja.rewind(epsilon=1.0, rewind_steps=2)}

    def settings(x, out):
        tiny.audit(out, task=task, data=(x, tiny.Y), methods=methods, runs=ja.Runs(4, 1))
        return Folder.open(out).manifest.methods["rewind"].settings

    found, changed = settings(tiny.X, tmp_path / "a"), tiny.X.copy()
    with np.load(tmp_path / "a/split.npz") as split:
        changed[split["pool"]] *= 100
        x = np.c_[tiny.X[split["retain"]], np.ones(34)]
    assert settings(changed, tmp_path / "b") == found
    # The softmax's Hessian is at most a half, and its gradient at most √2.
    assert 0.05 < found["smoothness"] < np.linalg.eigvalsh(x.T @ x / 34).max() / 2
    assert 0.05 < found["gradient_bound"] < 2**0.5 * np.linalg.norm(x, axis=1).max()


def test_an_accelerator_estimates_in_full_float32():
    def pilot(function):
        traced.append(jax.make_jaxpr(lambda key: function(key, job))(jax.random.key(0)))
        return CONSTANTS

    traced, job = [], replace(JOB, task=replace(JOB.task, precision="bfloat16", platform="tpu"))
    ja.rewind(epsilon=1.0, rewind_steps=2).build(Context(job.task, 10, 6, pilot))
    products = [e for e, _ in jaxprs.equations(traced[0]) if e.primitive.name == "dot_general"]
    assert {e.params["precision"] for e in products} == {(jax.lax.Precision.HIGHEST,) * 2}
    assert {e.invars[0].aval.dtype for e in products} == {np.dtype("float32")}


@pytest.mark.parametrize(("rate", "is_certified"), [(0.0, True), (0.5, False)])
def test_a_linen_model_is_certified_unless_it_draws(rate, is_certified):
    class Network(linen.Module):
        @linen.compact
        def __call__(self, x, train):
            return linen.Dense(3)(linen.Dropout(rate, deterministic=not train)(x))

    task = validated(tiny.task(Network(), batch_size=16), from_arrays((tiny.X, tiny.Y)))
    assert bool(calibrated(task, epsilon=1.0, **CONSTANTS).certificate) == is_certified
