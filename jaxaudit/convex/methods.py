"""Convex methods. Each releases a fixed centre plus Gaussian noise."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxaudit import gaussian
from jaxaudit.certificate import Certificate
from jaxaudit.convex.losses import Loss
from jaxaudit.data import Examples
from jaxaudit.errors import InputError, check_positive


@dataclass(frozen=True)
class Problem:
    """A loss, and examples with x [n, dimension] and y [n] in float64."""

    loss: Loss
    retain: Examples
    forget: Examples

    @functools.cached_property
    def everything(self) -> Examples:
        return Examples(*map(np.concatenate, zip(self.retain, self.forget, strict=True)))

    @functools.cached_property
    def trained(self) -> np.ndarray:
        return self.loss.minimise(self.everything)

    @functools.cached_property
    def retrained(self) -> np.ndarray:
        return self.loss.minimise(self.retain)


@dataclass(frozen=True)
class Release:
    """The method releases N(`centre`, σ²I), and claims that it resembles N(`reference`, σ²I)."""

    centre: np.ndarray
    reference: np.ndarray
    sigma: float
    settings: Mapping[str, Any] = field(default_factory=dict)
    certificate: Certificate | None = None
    caveat: str | None = None


Method = Callable[[Problem], Release]

CONTROLS: dict[str, Method] = {
    "none": lambda problem: Release(problem.trained, problem.retrained, 0.0),
    "retrain": lambda problem: Release(problem.retrained, problem.retrained, 0.0),
}


def newton_step(*, epsilon: float, delta: float = 0.01, input_norm: float | None = None) -> Method:
    """One Newton step on the retain set, and noise for its worst error (Sekhari et al. 2021).

    `input_norm` bounds ‖x‖ for any example that could be given. Without it the longest one here
    stands in, so the noise depends on the forgotten data and the certificate is nominal.
    """
    unit_sigma = gaussian.least_sigma(1.0, epsilon, delta)
    settings = {"kind": "newton_step", "epsilon": epsilon, "delta": delta, "input_norm": input_norm}

    def release(problem: Problem) -> Release:
        loss, trained = problem.loss, problem.trained
        longest = float(np.linalg.norm(problem.everything.x, axis=1).max())
        if input_norm is not None and not longest <= input_norm < math.inf:
            raise InputError(
                f"an example has norm {longest}; give a finite input_norm at least that"
            )
        sigma = newton_sensitivity(problem, input_norm or longest) * unit_sigma
        certificate = Certificate(epsilon, delta, nominal=input_norm is None and sigma > 0)
        pull = (
            len(problem.forget.x) / len(problem.retain.x) * loss.gradient(trained, problem.forget)
        )
        objection = loss.objection(trained) or loss.objection(problem.retrained)
        return Release(
            centre=trained + np.linalg.solve(loss.hessian(trained, problem.retain), pull),
            reference=problem.retrained,
            sigma=sigma,
            settings=settings,
            certificate=None if objection else certificate,
            caveat=objection and f"No certificate: {objection}.",
        )

    return release


def newton_sensitivity(problem: Problem, input_norm: float) -> float:
    """The most that the step can miss the retrained weights by."""
    convexity, gradient_bound, lipschitz = problem.loss.constants(input_norm)
    share = len(problem.forget.x) / len(problem.everything.x)
    return lipschitz and 2 * lipschitz * (gradient_bound * share) ** 2 / convexity**3


def output_perturbation(*, epsilon: float, delta: float = 0.01, norm: float) -> Method:
    """Clips the trained weights to `norm` and adds noise. It holds for any loss."""
    sigma = gaussian.least_sigma(2 * check_positive("norm", norm), epsilon, delta)
    settings = {"kind": "output_perturbation", "epsilon": epsilon, "delta": delta, "norm": norm}

    def clip(w: np.ndarray) -> np.ndarray:
        return w * norm / max(norm, float(np.linalg.norm(w)))

    return lambda problem: Release(
        clip(problem.trained), clip(problem.retrained), sigma, settings, Certificate(epsilon, delta)
    )


BUILT_IN: dict[str, Callable[..., Method]] = {
    factory.__name__: factory for factory in (newton_step, output_perturbation)
}
