"""Convex methods. Each releases a fixed centre plus Gaussian noise."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

import jaxaudit as ja
from jaxaudit import gaussian
from jaxaudit.errors import check_positive


def newton_step(
    *, epsilon: float, delta: float = 0.01, input_norm: float | None = None
) -> Callable:
    """Takes one Newton step on the retain set, and adds noise that hides its worst error.

    Args:
        epsilon: the ε to certify.
        delta: the δ to certify.
        input_norm: a bound on ‖x‖ for any possible example. By default the longest one given is
            used. The noise then depends on the forgotten data, and the certificate is nominal.

    Returns:
        A function from a `Problem` to its `Release`.

    References:
        Sekhari et al., 2021.
    """
    unit_sigma = gaussian.least_sigma(1.0, epsilon, delta)
    settings = {"kind": "newton_step", "epsilon": epsilon, "delta": delta, "input_norm": input_norm}

    def release(problem: ja.convex.Problem) -> ja.convex.Release:
        loss, trained = problem.loss, problem.trained
        longest = float(np.linalg.norm(problem.everything.x, axis=1).max())
        if input_norm is not None and not longest <= input_norm < math.inf:
            raise ja.InputError(
                f"an example has norm {longest}; give a finite input_norm at least that"
            )
        sigma = newton_sensitivity(problem, input_norm or longest) * unit_sigma
        is_nominal = input_norm is None and sigma > 0
        certificate = ja.Certificate(epsilon, delta, nominal=is_nominal, mu=1 / unit_sigma)
        pull = (
            len(problem.forget.x) / len(problem.retain.x) * loss.gradient(trained, problem.forget)
        )
        objection = loss.objection(trained) or loss.objection(problem.retrained)
        return ja.convex.Release(
            centre=trained + np.linalg.solve(loss.hessian(trained, problem.retain), pull),
            reference=problem.retrained,
            sigma=sigma,
            settings=settings,
            certificate=None if objection else certificate,
            caveat=objection and f"No certificate: {objection}.",
        )

    return release


def newton_sensitivity(problem: ja.convex.Problem, input_norm: float) -> float:
    """The most that the step can miss the retrained weights by."""
    convexity, gradient_bound, lipschitz = problem.loss.constants(input_norm)
    share = len(problem.forget.x) / len(problem.everything.x)
    return lipschitz and 2 * lipschitz * (gradient_bound * share) ** 2 / convexity**3


def output_perturbation(*, epsilon: float, delta: float = 0.01, norm: float) -> Callable:
    """Clips the trained weights and adds Gaussian noise, which certifies any loss.

    Args:
        epsilon: the ε to certify.
        delta: the δ to certify.
        norm: the weights are clipped to this norm.

    Returns:
        A function from a `Problem` to its `Release`.

    Examples:
        >>> import numpy as np, jaxaudit as ja
        >>> retain, forget = (ja.data.Examples(np.eye(2), np.full(2, y)) for y in (0.0, 1.0))
        >>> problem = ja.convex.Problem(ja.convex.Squared(ridge=0.1), retain, forget)
        >>> round(ja.convex.output_perturbation(epsilon=1, norm=0.1)(problem).sigma, 2)
        0.38
    """
    sigma = gaussian.least_sigma(2 * check_positive("norm", norm), epsilon, delta)
    settings = {"kind": "output_perturbation", "epsilon": epsilon, "delta": delta, "norm": norm}

    def clip(w: np.ndarray) -> np.ndarray:
        return w * norm / max(norm, float(np.linalg.norm(w)))

    return lambda problem: ja.convex.Release(
        clip(problem.trained),
        clip(problem.retrained),
        sigma,
        settings,
        ja.Certificate(epsilon, delta, mu=2 * norm / sigma),
    )
