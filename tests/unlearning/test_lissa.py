from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxaudit as ja
from jaxaudit.unlearning import lissa
from tests import by_hand
from tests.by_hand import RETAIN


def test_it_takes_the_damped_newton_step():
    start = by_hand.weights(by_hand.start())
    nudges = 1e-6 * np.eye(18).reshape(18, 6, 3)
    slope = by_hand.gradient(start, RETAIN)
    hessian = (
        np.reshape([by_hand.gradient(start + n, RETAIN) - slope for n in nudges], (18, 18)) / 1e-6
    )
    step = np.linalg.solve(hessian + 0.5 * np.eye(18), slope.ravel())

    method = ja.hessian(chains=8, depth=400, scale=20.0, damping=0.5, sigma=0.0, hessian_batch=50)
    model, diagnostics = method.unlearn(jax.random.key(0), by_hand.start(), by_hand.job())
    assert diagnostics["chains_kept"] == 8
    error = (start - by_hand.weights(model)).ravel() - step
    assert np.linalg.norm(error) < 0.02 * np.linalg.norm(step)


def solve(chance_of_a_spike, at_once=1):
    def product(key, vector):
        return vector * jnp.where(jax.random.uniform(key) < chance_of_a_spike, 1e30, 2.0)

    return lissa.solve(
        jax.random.key(0), product, jnp.ones(3), chains=40, depth=9, scale=2.5, at_once=at_once
    )


def test_chains_that_blow_up_are_tried_again_and_else_left_out():
    step, kept = solve(0.1)
    np.testing.assert_allclose(step, 0.5, rtol=1e-4)
    # One attempt would keep 39% of the chains, and three keep 77%.
    assert 24 <= kept < 40


@pytest.mark.parametrize("at_once", [0, 7, 100])
def test_chains_side_by_side_are_the_same_chains(at_once):
    (step, kept), (expected, count) = solve(0.1, at_once), solve(0.1)
    assert kept == count
    np.testing.assert_allclose(step, expected, rtol=1e-6)


@pytest.mark.parametrize(("platform", "turns"), [("cpu", 10), ("gpu", 1)])
def test_an_accelerator_runs_all_chains_at_once(platform, turns):
    job = by_hand.job()
    job = replace(job, task=replace(job.task, platform=platform))
    unlearn = ja.hessian().unlearn
    jaxpr = jax.make_jaxpr(lambda key: unlearn(key, by_hand.start(), job)[1])(jax.random.key(0))
    assert [e.params["length"] for e in jaxpr.eqns if e.primitive.name == "scan"][-1] == turns


def test_with_no_stable_chain_the_run_diverges():
    step, kept = solve(1.0)
    assert kept == 0
    assert np.isnan(step).all()
