"""The paper's way: stock Flax layers, and one jitted step in a Python loop."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from workloads import LEARNING_RATE, Contender, Workload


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


def prepare(workload: Workload) -> Contender:
    model = STOCK.get(workload.name, workload.model)(rngs=nnx.Rngs(0))
    graph, state = nnx.split(model)
    # A flat list is the cheapest thing to pass to a jitted function.
    weights, tree = jax.tree.flatten(state)
    x, y = jax.device_put(workload.data(workload.examples))
    rng = np.random.default_rng(0)

    def loss(weights: list[jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
        logits = nnx.merge(graph, jax.tree.unflatten(tree, weights), copy=True)(x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def step(weights: list[jax.Array], x: jax.Array, y: jax.Array, rows: jax.Array) -> list:
        gradient = jax.grad(loss)(weights, x[rows], y[rows])
        return optax.tree.add_scale(weights, -LEARNING_RATE, gradient)

    def run() -> None:
        nonlocal weights
        for _ in range(workload.epochs):
            order = rng.permutation(workload.examples).astype(np.int32)
            for rows in order.reshape(-1, workload.batch_size):
                weights = step(weights, x, y, rows)
        jax.block_until_ready(weights)

    return Contender(run, workload.examples * workload.epochs)
