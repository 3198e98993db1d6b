"""The gradient heuristics, against loops written from their definitions."""

import itertools

import jax
import numpy as np
import pytest

import jaxaudit as ja
from tests import by_hand
from tests.by_hand import BATCH, FORGET, RETAIN


def assert_unlearns_as(method, first_phase):
    """`first_phase(key, weights)` comes before two epochs of descent at rate 0.1."""
    key = jax.random.key(0)
    model, _ = method.unlearn(key, by_hand.start(), by_hand.job())
    first_key, descent_key = jax.random.split(key)
    weights = first_phase(first_key, by_hand.weights(by_hand.start()))
    expected = by_hand.descend(descent_key, weights, RETAIN, 2, 0.1)
    np.testing.assert_allclose(by_hand.weights(model), expected, atol=1e-5)


def test_finetune_descends_on_the_retain_set():
    assert_unlearns_as(ja.finetune(epochs=2), lambda key, weights: weights)


def test_ascent_first_climbs_on_the_forget_set():
    method = ja.ascent(ascent_epochs=3, ascent_rate=0.2, epochs=2)
    assert_unlearns_as(method, lambda key, weights: by_hand.descend(key, weights, FORGET, 3, -0.2))


@pytest.mark.parametrize("plain_steps", [0, 1])
def test_interleaved_mixes_in_forget_batches_that_cycle(plain_steps):
    def mix(key, weights):
        order_key, fit_key = jax.random.split(key)
        forget = itertools.cycle(FORGET[jax.random.permutation(order_key, len(FORGET))])
        turns = itertools.cycle([False] * plain_steps + [True])
        for batch in by_hand.batches(fit_key, RETAIN, 3):
            direction = by_hand.gradient(weights, batch)
            if next(turns):
                direction -= 0.5 * by_hand.gradient(weights, list(itertools.islice(forget, BATCH)))
            weights = weights - 0.2 * direction
        return weights

    settings = {"mixed_epochs": 3, "mixed_rate": 0.2, "forget_weight": 0.5, "epochs": 2}
    assert_unlearns_as(ja.interleaved(plain_steps=plain_steps, **settings), mix)
