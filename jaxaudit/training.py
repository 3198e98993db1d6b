"""`fit`, the one training loop, written for one model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from jaxaudit.data import Examples, Subset
from jaxaudit.errors import InputError, check_count
from jaxaudit.optimizers import AnyOptimizer
from jaxaudit.task import Task

Weights = nnx.State
State = nnx.State  # All else in a model: frozen weights, running statistics, dropout keys.


@dataclass(frozen=True)
class Step:
    """What a method sees of one training step."""

    key: jax.Array  # Fresh for each step.
    number: jax.Array  # Counted from 0 through all epochs.
    weights: Weights
    gradient: Weights  # Of the mean loss on this step's batch, with weight decay.
    gradient_on: Callable[[Examples], Weights]  # The same on another batch.


def fit(
    key: jax.Array,
    model: nnx.Module,
    examples: Subset,
    task: Task,
    *,
    epochs: int | None = None,
    optimizer: AnyOptimizer | None = None,
    direction: Callable[[Step], Weights] = lambda step: step.gradient,
    after_step: Callable[[jax.Array, Weights], Weights] = lambda key, weights: weights,
    trainable: nnx.filterlib.Filter = nnx.Param,
) -> nnx.Module:
    """Trains a copy of `model` and returns it.

    Each epoch shuffles anew and sees every example. A short last batch is filled up from the
    start of the epoch, so all steps have one shape.

    Args:
        key: decides the order, dropout and the keys given to `direction` and `after_step`.
        model: where training starts.
        examples: what to train on, such as `job.retain`.
        task: gives the loss, the batch size and the defaults.
        epochs: by default the task's.
        optimizer: by default the task's. Its state starts afresh.
        direction: what the optimiser is given in place of the gradient.
        after_step: maps the weights after each step, as a projection or noise does.
        trainable: the weights that change.
    """
    epochs = task.epochs if epochs is None else epochs
    check_count("epochs", epochs, 0)
    if epochs == 0:
        return nnx.clone(model)
    batch_size = min(task.batch_size, len(examples))
    steps = math.ceil(len(examples) / batch_size)
    optimizer = task.optimizer if optimizer is None else optimizer
    rule = optimizer(epochs * steps) if callable(optimizer) else optimizer
    order_key, dropout_key, direction_key, after_key = jax.random.split(key, 4)
    graph, whole = nnx.split(_for_training(dropout_key, model))
    weights, state = nnx.split_state(whole, trainable, ...)[:2]

    def step(carry: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
        weights, state, rule_state = carry
        number, rows = inputs
        gradient, state = _gradient(task, graph, weights, state, _take(examples, rows))
        seen = Step(
            key=jax.random.fold_in(direction_key, number),
            number=number,
            weights=weights,
            gradient=gradient,
            gradient_on=lambda batch: _gradient(task, graph, weights, state, batch)[0],
        )
        updates, rule_state = rule.update(direction(seen), rule_state, weights)
        moved = optax.apply_updates(weights, updates)
        return (after_step(jax.random.fold_in(after_key, number), moved), state, rule_state), None

    def epoch(carry: Any, number: jax.Array) -> tuple[Any, None]:
        order = jax.random.permutation(jax.random.fold_in(order_key, number), examples.rows)
        batches = jnp.resize(order, (steps, batch_size))
        return jax.lax.scan(step, carry, (number * steps + jnp.arange(steps), batches))

    start = (weights, state, rule.init(weights))
    (weights, state, _), _ = jax.lax.scan(epoch, start, jnp.arange(epochs))
    return nnx.merge(graph, weights, state)


def _take(examples: Subset, rows: jax.Array) -> Examples:
    return jax.tree.map(lambda array: array.at[rows].get(mode="promise_in_bounds"), examples.source)


def _for_training(key: jax.Array, model: nnx.Module) -> nnx.Module:
    """A copy in training mode, with dropout masks of its own."""
    graph, whole = nnx.split(model)
    streams, rest = nnx.split_state(whole, nnx.RngKey, ...)[:2]
    old_keys, tree = jax.tree.flatten(streams)
    new_keys = [
        jax.random.split(jax.random.fold_in(key, stream), old.shape)
        for stream, old in enumerate(old_keys)
    ]
    model = nnx.merge(graph, jax.tree.unflatten(tree, new_keys), rest, copy=True)
    model.train()
    return model


def _gradient(
    task: Task, graph: nnx.GraphDef, weights: Weights, state: State, batch: Examples
) -> tuple[Weights, State]:
    """The gradient of the mean loss with weight decay, and the state after the forward pass."""
    size = len(batch.y)

    def loss(weights: Weights, state: State, part: Examples) -> tuple[jax.Array, State]:
        low_weights, x = _cast((weights, part.x), task.precision)
        model = nnx.merge(graph, low_weights, state, copy=True)
        outputs = model(x).astype(jnp.float32)
        after = nnx.split(model, lambda path, _: path in paths, ...)[1]
        return task.loss(outputs, part.y).sum() / size, after

    def accumulate(carry: tuple[Weights, State], part: Examples) -> tuple[Any, None]:
        total, state = carry
        gradient, state = jax.grad(loss, has_aux=True)(weights, state, part)
        return (optax.tree.add(total, gradient), state), None

    paths = set(nnx.to_flat_state(state).paths)
    micro_batch = _largest_divisor(size, task.micro_batch or size)
    if micro_batch == size:
        gradient, state = jax.grad(loss, has_aux=True)(weights, state, batch)
    elif nnx.filter_state(state, nnx.BatchStat):
        raise InputError("micro-batches would change BatchNorm's statistics; unset micro_batch")
    else:
        parts = jax.tree.map(lambda a: a.reshape(-1, micro_batch, *a.shape[1:]), batch)
        (gradient, state), _ = jax.lax.scan(
            accumulate, (optax.tree.zeros_like(weights), state), parts
        )
    if task.weight_decay:
        gradient = optax.tree.add_scale(gradient, task.weight_decay, weights)
    return gradient, state


def _cast(tree: Any, dtype: str) -> Any:
    return jax.tree.map(
        lambda array: array.astype(dtype) if array.dtype == jnp.float32 else array, tree
    )


def _largest_divisor(number: int, most: int) -> int:
    return next(size for size in range(min(number, most), 0, -1) if number % size == 0)
