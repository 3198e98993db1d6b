"""The paper's synthetic data, each as retained examples and examples to forget."""

import numpy as np

from jaxaudit.data import Examples

_STEP_ACCURACY = 0.8
_LABEL_NOISE, _LABEL_LIMIT = 0.05, 10.0


def two_points(
    *, dimension: int, retain: int, forget: int, retain_at: float, forget_at: float
) -> tuple[Examples, Examples]:
    """All of each set at one point of the first axis, without labels."""

    def at(place: float, count: int) -> Examples:
        return Examples(np.tile(place * np.eye(dimension)[0], (count, 1)), np.zeros(count))

    return at(retain_at, retain), at(forget_at, forget)


def two_directions(
    seed: int, *, dimension: int, retain: int, forget: int, forget_scale: float, binary: bool
) -> tuple[Examples, Examples]:
    """Gaussian inputs. Labels follow a unit vector, or `forget_scale` times it when forgotten."""
    rng = np.random.RandomState(seed)
    direction = _direction(rng, dimension)
    return _labelled(rng, retain, direction, binary), _labelled(
        rng, forget, forget_scale * direction, binary
    )


def outliers(
    seed: int, *, dimension: int, retain: int, forget: int, forget_at: float
) -> tuple[Examples, Examples]:
    """Binary labels along a unit vector, and a cluster of label 1 at `forget_at` times it."""
    rng = np.random.RandomState(seed)
    direction = _direction(rng, dimension)
    cluster = Examples(np.tile(forget_at * direction, (forget, 1)), np.ones(forget))
    return _labelled(rng, retain, direction, binary=True), cluster


def _direction(rng: np.random.RandomState, dimension: int) -> np.ndarray:
    vector = rng.normal(size=dimension)
    return vector / np.linalg.norm(vector)


def _labelled(rng: np.random.RandomState, count: int, theta: np.ndarray, binary: bool) -> Examples:
    x = rng.normal(size=(count, len(theta))) / np.sqrt(len(theta))
    if binary:
        return Examples(x, np.float64((x @ theta >= 0) == (rng.random(count) < _STEP_ACCURACY)))
    clean = np.clip(x @ theta / 2, -_LABEL_LIMIT, _LABEL_LIMIT)
    noisy = clean + _LABEL_NOISE * rng.normal(size=count)
    return Examples(x, np.clip(noisy, -_LABEL_LIMIT, _LABEL_LIMIT))
