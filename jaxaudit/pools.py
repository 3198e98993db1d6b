"""Forget pools that expose more than a uniform one. Each is fixed before any secret is drawn."""

from dataclasses import replace

import numpy as np

from jaxaudit.attacks import shrunk
from jaxaudit.attacks.scales import rescale
from jaxaudit.bounds.checks import MAX_BATCHES
from jaxaudit.data import Data, Examples
from jaxaudit.errors import InputError
from jaxaudit.game import Game, Pool, divide
from jaxaudit.store import Evidence


def mislabelled(data: Data, game: Game) -> Data:
    """The data with another class, drawn at random, for each example of the pool."""
    x, y = data.examples
    classes = data.count_classes()
    if y.size != len(y) or classes < 2 or (y != y.round()).any() or y.min() < 0:
        raise InputError("a mislabelled pool needs one class for each example; change pool.kind")
    rows, labels = game.pool.ravel(), y.flatten()
    shifts = np.random.RandomState([game.seed, 1]).randint(1, classes, len(rows))
    labels[rows] = (labels[rows] + shifts) % classes
    return replace(data, examples=Examples(x, labels.reshape(y.shape)))


def pilot_game(data: Data, pool: Pool, planned: Game) -> Game:
    """A game over nearly every example, whose secrets and keys the audit does not share."""
    if data.pool is not None:
        raise InputError("the data fixes its forget batches; change pool.kind")
    count = min(MAX_BATCHES, len(planned.retain) + planned.pool.size - 1)
    if count < planned.pool.size:
        raise InputError(f"a vulnerable pool holds at most {count:,} examples; lower pool.batches")
    return divide(data, replace(pool, batches=count, batch_size=1), planned.seed ^ 2**31)


def most_vulnerable(pilot: Game, evidence: Evidence, shape: tuple[int, ...]) -> np.ndarray:
    """Rows of `shape` [m, batch size]: those that an attack on the pilot is surest of."""
    signs = evidence.signs
    scores = rescale("rank", evidence.scores[:, -1].reshape(*signs.shape, -1), len(signs))
    certainty = np.nan_to_num(shrunk(scores, signs, scores) * signs).mean(0)
    chosen = pilot.pool.ravel()[np.argsort(-certainty, stable=True)[: np.prod(shape)]]
    # In the order of their rows, so that rounding on another machine reorders nothing.
    return np.sort(chosen).reshape(shape[::-1]).T
