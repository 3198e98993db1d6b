import numpy as np
import pytest
from scipy import optimize
from sklearn import linear_model

from jaxaudit import InputError, convex
from jaxaudit.convex import methods, synthetic


def cubic(dimension, ridge, strength, radius, retain_at, forget_at):
    sizes = {"dimension": dimension, "retain": 1000, "forget": 50}
    data = synthetic.two_points(**sizes, retain_at=retain_at, forget_at=forget_at)
    return convex.Problem(convex.Cubic(ridge, strength, radius), *data)


def linear(loss, seed=0):
    binary = isinstance(loss, convex.Logistic)
    sizes = {"dimension": 3, "retain": 200, "forget": 20}
    return convex.Problem(
        loss, *synthetic.two_directions(seed, **sizes, forget_scale=-6, binary=binary)
    )


def miss(release):
    return np.linalg.norm(release.centre - release.reference)


def test_minimisers_are_scikit_learns():
    for loss, theirs in [
        (convex.Logistic(0.05, True), linear_model.LogisticRegression(C=1 / 10, tol=1e-10)),
        (convex.Squared(0.05, True), linear_model.Ridge(10)),
    ]:
        problem = linear(loss)
        theirs.fit(*problem.retain)
        expected = np.append(theirs.coef_, theirs.intercept_)
        np.testing.assert_allclose(problem.retrained, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "bound", "distance"),
    [
        ((1, 0.2, 0.001, 2.5, 0, -10), 0.064942, 0.014517),
        ((8, 0.18, 0.005, 2.5, -0.425, 0.625), 0.0057394, 0.0013002),
    ],
)
def test_known_newton_steps_on_the_cubic_loss(settings, bound, distance):
    release = convex.newton_step(epsilon=1.0, input_norm=abs(settings[-1]))(cubic(*settings))
    assert release.sigma == pytest.approx(1.87788 * bound, rel=1e-4)
    assert miss(release) == pytest.approx(distance, rel=1e-4)
    assert (release.certificate.epsilon, release.certificate.nominal) == (1, False)


def test_only_a_declared_bound_makes_the_noise_independent_of_the_forgotten_data():
    near, far = (cubic(1, 0.2, 0.001, 2.5, 0, place) for place in (-1, -10))
    declared = convex.newton_step(epsilon=1.0, input_norm=10)
    assert declared(near).sigma == declared(far).sigma
    assert convex.newton_step(epsilon=1.0)(far).certificate.nominal
    with pytest.raises(InputError, match="an example has norm 10"):
        convex.newton_step(epsilon=1.0, input_norm=9)(far)


def test_a_minimiser_on_the_edge_is_found_and_voids_the_certificate():
    problem = cubic(8, 0.1, 0.005, 9.09, 0, -20)
    inside = {"type": "ineq", "fun": lambda w: 9.09**2 - w @ w}
    options = {"constraints": inside, "tol": 1e-12}
    found = optimize.minimize(problem.loss.value, np.zeros(8), (problem.everything,), **options)
    np.testing.assert_allclose(problem.trained, found.x, atol=1e-4)
    assert methods.newton_sensitivity(problem, 20) == pytest.approx(62.285, rel=1e-4)
    release = convex.newton_step(epsilon=1.0)(problem)
    assert (release.certificate, "edge" in release.caveat) == (None, True)


@pytest.mark.parametrize("seed", range(5))
def test_the_logistic_step_is_within_its_bound_and_better_than_no_step(seed):
    problem = linear(convex.Logistic(0.15), seed)
    found = miss(convex.newton_step(epsilon=1.0)(problem))
    assert found < methods.newton_sensitivity(
        problem, np.linalg.norm(problem.everything.x, axis=1).max()
    )
    assert found < 0.05 * np.linalg.norm(problem.trained - problem.retrained)


def test_a_free_intercept_voids_the_logistic_certificate():
    assert convex.newton_step(epsilon=1.0)(linear(convex.Logistic(0.15, True))).certificate is None


def test_the_step_is_exact_for_squared_error():
    release = convex.newton_step(epsilon=1.0)(linear(convex.Squared(0.0)))
    assert release.sigma == 0
    assert miss(release) < 1e-12


def test_output_perturbation_clips_both_sides():
    release = convex.output_perturbation(epsilon=1.0, norm=0.01)(linear(convex.Squared(0.0)))
    np.testing.assert_allclose(np.linalg.norm([release.centre, release.reference], axis=1), 0.01)
    assert release.sigma == pytest.approx(0.02 * 1.87788, rel=1e-5)


def test_a_loss_without_one_minimiser_is_refused():
    data = synthetic.two_points(dimension=2, retain=5, forget=5, retain_at=1, forget_at=2)
    with pytest.raises(InputError, match="raise its ridge"):
        convex.output_perturbation(epsilon=1.0, norm=1.0)(
            convex.Problem(convex.Squared(0.0), *data)
        )
