import numpy as np
import pytest
from flax import nnx
from scipy import special

from jaxaudit import InputError
from jaxaudit.learning.measures import accuracy, cross_entropy, log_odds
from tests import tiny


@pytest.mark.parametrize("shape", [(5,), (5, 4)])
def test_scores_match_their_definitions_for_examples_and_sequences(shape):
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(*shape, 3)).astype(np.float32), rng.integers(3, size=shape)
    p = np.take_along_axis(special.softmax(logits, -1), labels[..., None], -1).reshape(5, -1)
    np.testing.assert_allclose(log_odds(logits, labels), special.logit(p).mean(1), atol=1e-5)
    np.testing.assert_allclose(cross_entropy(logits, labels), -np.log(p).mean(1), atol=1e-5)


def test_huge_logits_give_exact_finite_scores():
    logits, labels = np.float32([[1e4, -1e4, -1e4]] * 2 + [[1e4] * 3]), np.array([0, 1, 2])
    expected = [2e4 - np.log(2), -2e4, -np.log(2)]
    np.testing.assert_allclose(log_odds(logits, labels), expected, atol=2e-3)
    np.testing.assert_allclose(cross_entropy(logits, labels), [0, 2e4, np.log(3)], atol=2e-3)


def test_non_finite_logits_are_never_right():
    logits = np.float32([[np.nan, 0], [np.inf, 0], [1, 0], [0, 1]])
    assert accuracy(logits, np.zeros(4, int)).tolist() == [0, 0, 1, 0]


def test_a_built_model_is_refused_as_every_run_needs_fresh_weights():
    with pytest.raises(InputError, match="is an instance"):
        tiny.task(nnx.Linear(5, 3, rngs=nnx.Rngs(0)))
