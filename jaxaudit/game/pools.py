"""The kinds of forget pool. Each is fixed before any secret is drawn."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxaudit.data import Examples
from jaxaudit.errors import InputError
from jaxaudit.game.canaries import blank, scrambled

Choose = Callable[[Examples, np.ndarray, int, np.random.RandomState], np.ndarray]
Make = Callable[[Examples, int, np.random.RandomState], Examples]
Relabel = Callable[[np.ndarray, int, np.random.RandomState], np.ndarray]


def at_random(
    examples: Examples, rows: np.ndarray, count: int, rng: np.random.RandomState
) -> np.ndarray:
    """Returns the first `count` of the shuffled `rows`."""
    return rows[:count]


class PoolKind(NamedTuple):
    """A way to pick the forget pool, to give as `Pool(kind=...)`.

    Attributes:
        name: what the report calls the pool.
        choose: `(examples, rows, count, rng) → rows`. It returns `count` of `rows`, which are
            the shuffled training rows that are not set aside. They are cut into batches in order.
        relabel: `(labels, classes, rng) → labels`, to give the pool's examples other labels.
        has_pilot: whether pilot runs then replace the pool with the most exposed examples.
        make: `(examples, count, rng) → Examples`, to add `count` made-up examples to the training
            examples, as the pool. All the real ones are then retained.
        is_white_box: whether the pool's examples become gradient canaries, each with a weight of
            its own in the model, which the attack then sees.
    """

    name: str
    choose: Choose = at_random
    relabel: Relabel | None = None
    has_pilot: bool = False
    make: Make | None = None
    is_white_box: bool = False


def whole_classes(
    examples: Examples, rows: np.ndarray, count: int, rng: np.random.RandomState
) -> np.ndarray:
    """Returns rows class by class, each time the class that comes closest. The last is cut."""
    labels = examples.y[rows]
    if labels.ndim != 1 or labels.dtype.kind == "f":
        raise InputError("an adversarial pool needs one class for each example; change pool.kind")
    sizes = dict(zip(*np.unique(labels, return_counts=True), strict=True))
    taken: list[int] = []
    while room := count - len(taken):
        label = min(sizes, key=lambda label: abs(room - sizes[label]))
        taken.extend(np.flatnonzero(labels == label)[:room])
        del sizes[label]
    return rng.permutation(rows[taken])


def other_labels(labels: np.ndarray, classes: int, rng: np.random.RandomState) -> np.ndarray:
    """Returns another class, drawn at random, for each of `labels`."""
    if labels.size != len(labels) or classes < 2 or (labels % 1).any() or labels.min() < 0:
        raise InputError("a mislabelled pool needs one class for each example; change pool.kind")
    return (labels + rng.randint(1, classes, len(labels)).reshape(labels.shape)) % classes


def _from_speakers(*_: object) -> np.ndarray:
    """Text with speakers fixes its own batches, so only other data comes here."""
    raise InputError("a pool of roles needs text with speakers; change the data or pool.kind")


POOLS = {
    kind.name: kind
    for kind in (
        PoolKind("uniform"),
        PoolKind("adversarial", whole_classes),
        PoolKind("roles", _from_speakers),
        PoolKind("mislabelled", relabel=other_labels),
        PoolKind("vulnerable", has_pilot=True),
        PoolKind("canaries", make=scrambled),
        PoolKind("gradient", make=blank, is_white_box=True),
    )
}
