"""A multilayer perceptron."""

import itertools
from collections.abc import Sequence

import jax
from flax import nnx


class MLP(nnx.Module):
    """Dense layers with ReLU between them: x [batch, ...] → logits [batch, classes]."""

    def __init__(self, inputs: int, hidden: Sequence[int], classes: int, *, rngs: nnx.Rngs):
        sizes = itertools.pairwise([inputs, *hidden, classes])
        self.layers = nnx.List([nnx.Linear(*size, rngs=rngs) for size in sizes])

    def __call__(self, x: jax.Array) -> jax.Array:
        first, *rest = self.layers
        x = first(x.reshape(len(x), -1))
        for layer in rest:
            x = layer(jax.nn.relu(x))
        return x
