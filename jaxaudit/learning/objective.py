"""A model's loss and gradient on any number of examples, a micro-batch at a time."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from jaxaudit.data import Examples, Subset
from jaxaudit.errors import InputError
from jaxaudit.learning.frozen import Frozen
from jaxaudit.learning.measures import Measure
from jaxaudit.learning.task import Task

Weights = nnx.State
State = nnx.State  # All else in a model: frozen weights, running statistics, dropout keys.

# Of that state, what no forward pass changes. No loop carries it.
FIXED = nnx.Any(nnx.Param, Frozen)

# In evaluation mode, where examples do not interact.
_MAX_AT_ONCE = 1024


def gradient(
    task: Task,
    graph: nnx.GraphDef,
    weights: Weights,
    state: State,
    batch: Subset,
    own: Callable[[jax.Array, nnx.Module, Examples], jax.Array] | None = None,
) -> tuple[Weights, State]:
    """The gradient of the mean loss with weight decay, and the state after the forward pass.

    `own` stands in for the task's loss. Its first argument numbers the micro-batch.
    """
    fixed, state = nnx.split_state(state, FIXED, ...)[:2]
    loss = functools.partial(_loss, task, graph, fixed, batch, own)

    def accumulate(carry: tuple[Weights, State], part: Any) -> tuple[Any, None]:
        more, state = jax.grad(loss, has_aux=True)(weights, carry[1], *part)
        return (optax.tree.add(carry[0], more), state), None

    at_once = task.micro_batch or len(batch)
    if len(batch) <= at_once:
        total, state = jax.grad(loss, has_aux=True)(weights, state, 0, batch.rows, 1 / len(batch))
    else:
        blocks = _blocks(batch, at_once)
        shares = (jnp.arange(blocks.size).reshape(blocks.shape) < len(batch)) / len(batch)
        start = optax.tree.zeros_like(weights), state
        (total, state), _ = jax.lax.scan(
            accumulate, start, (jnp.arange(len(blocks)), blocks, shares)
        )
    if task.weight_decay:
        total = optax.tree.add_scale(total, task.weight_decay, weights)
    return total, nnx.merge_state(fixed, state)


def value(
    task: Task, graph: nnx.GraphDef, weights: Weights, state: State, batch: Subset, own: Any = None
) -> Any:
    """What `gradient` is the gradient of."""
    fixed, state = nnx.split_state(state, FIXED, ...)[:2]
    loss, _ = _loss(task, graph, fixed, batch, own, weights, state, 0, batch.rows, 1 / len(batch))
    return loss + task.weight_decay / 2 * optax.tree.vdot(weights, weights)


def forward(task: Task, model: nnx.Module, x: jax.Array) -> Any:
    """The outputs in float32, from inputs in the task's precision."""
    return _widened(model(_cast(x, task.precision)))


def augmented(task: Task, key: jax.Array, batch: Subset) -> Subset:
    if task.augment is None:
        return batch
    x, y = _take(batch, batch.rows)
    return Subset.of(Examples(jax.vmap(task.augment)(jax.random.split(key, len(x)), x), y))


def gradient_function(task: Task, model: nnx.Module) -> Callable[[Weights, Subset], Weights]:
    """The gradient as a pure function of `model`'s parameters, in evaluation mode."""
    graph, whole = nnx.split(in_evaluation_mode(model))
    state = nnx.filter_state(whole, nnx.Not(nnx.Param))
    task = replace(task, micro_batch=_at_once(task))
    return lambda weights, examples: gradient(task, graph, weights, state, examples)[0]


def measure(
    task: Task,
    model: nnx.Module,
    examples: Subset,
    measures: Sequence[Measure],
    view: jax.Array | None = None,
) -> list[jax.Array]:
    """Each measure of every example, [examples, values], in evaluation mode and float32.

    The key `view` augments each example, in a way that depends on its row alone.
    """
    graph, state = nnx.split(in_evaluation_mode(model))

    def of_block(rows: jax.Array) -> list[jax.Array]:
        x, y = _take(examples, rows)
        if view is not None and task.augment:
            x = jax.vmap(task.augment)(jax.vmap(jax.random.fold_in, (None, 0))(view, rows), x)
        with jax.default_matmul_precision(_scoring_precision()):
            outputs = _widened(nnx.merge(graph, state, copy=True)(x))
        return [jnp.float32(measure(outputs, y)).reshape(len(rows), -1) for measure in measures]

    values = jax.lax.map(of_block, _blocks(examples, _at_once(task)))
    return [value.reshape(-1, value.shape[-1])[: len(examples)] for value in values]


def check_micro_batches(task: Task, model: nnx.Module, batch_size: int) -> None:
    if batch_size > (task.micro_batch or batch_size) and nnx.state(model, nnx.BatchStat):
        raise InputError("micro-batches would change BatchNorm's statistics; unset micro_batch")


def in_evaluation_mode(model: nnx.Module) -> nnx.Module:
    model = nnx.clone(model)
    model.eval()
    return model


def _loss(
    task: Task,
    graph: nnx.GraphDef,
    fixed: State,
    batch: Subset,
    own: Any,
    weights: Weights,
    state: State,
    number: Any,
    rows: jax.Array,
    share: Any,
) -> tuple[Any, State]:
    paths, examples = set(nnx.to_flat_state(state).paths), _take(batch, rows)
    model = nnx.merge(graph, *_cast((weights, fixed), task.precision), state, copy=True)
    losses = (
        own(number, model, examples)
        if own
        else task.loss(forward(task, model, examples.x), examples.y)
    )
    total = (share * losses.reshape(len(rows))).sum()
    return total, nnx.split(model, lambda path, _: path in paths, ...)[1]


def _scoring_precision() -> str | None:
    """A TPU would round each product's operands to bfloat16, which blurs small differences."""
    own = jax.config.values["jax_default_matmul_precision"]
    return own or ("high" if jax.default_backend() == "tpu" else None)


def _widened(outputs: Any) -> Any:
    return jax.tree.map(
        lambda a: a.astype(jnp.float32) if jnp.issubdtype(a.dtype, jnp.floating) else a, outputs
    )


def _at_once(task: Task) -> int:
    return min(task.micro_batch or task.batch_size, _MAX_AT_ONCE)


def _blocks(examples: Subset, most: int) -> jax.Array:
    """Rows [blocks, at most `most`], padded from the start as little as may be."""
    count = math.ceil(len(examples) / most)
    return jnp.resize(examples.rows, (count, math.ceil(len(examples) / count)))


def _take(examples: Subset, rows: jax.Array) -> Examples:
    return jax.tree.map(
        lambda array: jnp.asarray(array).at[rows].get(mode="promise_in_bounds"), examples.source
    )


def _cast(tree: Any, dtype: str) -> Any:
    return jax.tree.map(
        lambda array: array.astype(dtype) if array.dtype == jnp.float32 else array, tree
    )
