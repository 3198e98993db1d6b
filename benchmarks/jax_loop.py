"""The paper's way: stock Flax layers, and one jitted step in a Python loop."""

import functools
import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
from flax import nnx
from workloads import Contender

from jaxaudit.selftest.workloads import Workload, plain_loop


class StockTinyNet(nnx.Module):
    def __init__(self, *, rngs: nnx.Rngs):
        sizes = list(itertools.pairwise([3, 64, 64, 128, 128]))
        self.convs = nnx.List([nnx.Conv(*size, (3, 3), rngs=rngs) for size in sizes])
        self.norms = nnx.List([nnx.GroupNorm(width, 8, rngs=rngs) for _, width in sizes])
        self.head = nnx.Linear(128, 100, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = nnx.relu(norm(conv(x)))
            if depth % 2:
                x = nnx.max_pool(x, (2, 2), (2, 2))
        return self.head(x.mean((1, 2)))


class StockLSTM(nnx.Module):
    def __init__(self, *, rngs: nnx.Rngs):
        self.embed = nnx.Embed(100, 8, rngs=rngs)
        self.cells = nnx.List([nnx.OptimizedLSTMCell(size, 256, rngs=rngs) for size in (8, 256)])
        self.head = nnx.Linear(256, 100, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x, zeros = self.embed(tokens.T), jnp.zeros((len(tokens), 256))
        for cell in self.cells:
            _, x = jax.lax.scan(cell.__call__, (zeros, zeros), x)
        return self.head(x).swapaxes(0, 1)


def stock_mlp(inputs: int, hidden: int, *, rngs: nnx.Rngs) -> nnx.Module:
    layers = nnx.Linear(inputs, hidden, rngs=rngs), nnx.relu, nnx.Linear(hidden, 10, rngs=rngs)
    return nnx.Sequential(*layers)


STOCK = {
    "mlp-small": functools.partial(stock_mlp, 64, 128),
    "mlp-large": functools.partial(stock_mlp, 784, 256),
    "tinynet": StockTinyNet,
    "lstm": StockLSTM,
}


def prepare(name: str, workload: Workload) -> Contender:
    """Our ResNet is made of stock layers already."""
    stock = replace(workload, model=STOCK.get(name, workload.model))
    return Contender(plain_loop(stock), workload.examples * workload.epochs)
