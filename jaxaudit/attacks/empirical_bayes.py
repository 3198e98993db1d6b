"""A likelihood ratio for each score, with heavy tails and strength borrowed from the others."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxaudit.attacks.attack import as_attack
from jaxaudit.attacks.moments import VARIANCE_FLOOR, add_up, flatten, moments
from jaxaudit.attacks.padding import map_runs, pad

MOST_FREEDOM = 30  # Of Student's t, however many runs there are.
SCORES_PER_TERM = 12  # That a regression across scores needs.
_PRIOR_VARIANCES = np.array([0, 0.25, 1, 4, 16, 256, 1e6])  # Over the usual sampling variance.
_PRIOR_STEPS = 10
# Real scores have heavy tails, so their variances vary more than a Gaussian's would.
VARIANCE_NOISE = 3.0
# The ratios are not to be trusted beyond this, and a soft guess needs the resolution.
MOST_EVIDENCE = 12.0


@as_attack
def shrunk(known: np.ndarray, signs: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The empirical Bayes attack: a ratio of Student's t densities for each score.

    A few dozen runs measure poorly how far one score shifts and widens when its forget batch is
    seen. Hundreds of scores show what is usual, so each estimate is drawn towards that of similar
    scores, by as much as it is uncertain.

    Args:
        known: scores [n, m, features] to learn from, with NaN for a missing one.
        signs: their secrets [n, m], +1 for a batch that was seen and -1 for the rest.
        new: scores [runs, m, features] to guess.

    Returns:
        Weights [runs, m] from -12 to 12, or NaN for a batch whose scores are all missing.

    Example:
        >>> signs = np.tile([[1, -1], [-1, 1]], (10, 1))
        >>> scores = np.random.default_rng(0).normal(3 * signs)[..., None]
        >>> np.sign(shrunk(scores[:18], signs[:18], scores[18:]))
        array([[ 1., -1.],
               [-1.,  1.]])
    """
    known, sides, rows = flatten(known, signs, new)
    size, mean, squares = moments(known, sides)
    usable = (size >= 2).all(0) & (squares.sum(0) + (mean[0] - mean[1]) ** 2 > VARIANCE_FLOOR)
    fit = np.zeros((5, len(usable)))
    if usable.any():
        fit[:, usable] = _fit(size[:, usable], mean[:, usable], squares[:, usable])
    return add_up(map_runs(_ratios, pad(fit), rows), new).clip(-MOST_EVIDENCE, MOST_EVIDENCE)


@jax.jit
def _ratios(fit: jax.Array, new: jax.Array) -> jax.Array:
    """Returns the log-likelihood ratios [runs, scores], with 0 for a score that has no fit."""
    centre, spread, tails, shift, widening = fit

    def distance(side: int) -> jax.Array:
        variance = 2 / (1 + jnp.exp(-side * widening))
        return 1 + ((new - centre) / spread - side * shift / 2) ** 2 / (variance * tails)

    ratios = ((tails + 1) * jnp.log(distance(-1) / distance(1)) - widening) / 2
    return jnp.where(jnp.isnan(ratios) | (spread == 0), 0, ratios)


def _fit(size: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each score's centre, spread, degrees of freedom, shift and widening.

    The widening is the log of the ratio of its two variances. This step is NumPy: the number of
    usable scores sets its shapes, and it works on a few numbers for each, however many runs.
    """
    freedom, centre = size.sum(0) - 2, mean.mean(0)
    pooled = np.maximum(squares.sum(0) / freedom, VARIANCE_FLOOR)
    spread = np.sqrt(pooled)
    # A constant, and as many powers of the ranks as the scores can bear.
    ranks = [2 * row.argsort().argsort() / len(row) - 1 for row in (centre, spread)]
    terms = np.array([np.ones(len(centre)), *ranks, *np.square(ranks)])
    terms = terms[: max(1, len(centre) // SCORES_PER_TERM)].T
    shift = shrink((mean[0] - mean[1]) / spread, (1 / size).sum(0), terms)
    own = np.log(squares / (size - 1) + pooled / 20)  # A side of ties would give -inf.
    widening = shrink(own[0] - own[1], VARIANCE_NOISE * (1 / (size - 1)).sum(0), terms)
    return centre, spread, np.minimum(freedom, MOST_FREEDOM), shift, widening


def shrink(estimates: np.ndarray, noise: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Returns posterior means, under a prior that mixes Gaussians around a regression on `terms`.

    The mixture is fitted by EM. Its wide parts leave the scores that leak most as measured.
    """
    usual = terms @ np.linalg.lstsq(terms, estimates)[0]
    prior = _PRIOR_VARIANCES[:, None] * noise.mean()
    log_fit = -((estimates - usual) ** 2 / (prior + noise) + np.log(prior + noise)) / 2
    fit, shares = np.exp(log_fit - log_fit.max(0)) + 1e-200, np.ones(len(prior))
    for _ in range(_PRIOR_STEPS):
        shares = shares * (fit @ (1 / (shares @ fit)))
    kept = shares @ (fit * prior / (prior + noise)) / (shares @ fit)
    return usual + kept * (estimates - usual)
