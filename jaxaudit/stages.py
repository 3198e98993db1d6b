"""One replica's train, unlearn and score, traced and checked before any work is done."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxaudit.data import Data, Examples, Subset
from jaxaudit.engine import Compute, Traced, trace
from jaxaudit.errors import InputError, first_line
from jaxaudit.game import Game, Replica, deal
from jaxaudit.job import Job
from jaxaudit.runs import Run
from jaxaudit.task import Task
from jaxaudit.unlearning import Method


class Shared(NamedTuple):
    """What all replicas read. Each device holds one copy."""

    examples: Examples
    retain: Any
    pool: Any
    test: Any


class Measured(NamedTuple):
    scores: jax.Array  # [views, m · batch size]
    utility: jax.Array  # [views, 3]: retain, forget and test accuracy.
    diverged: jax.Array  # []


@dataclass(frozen=True)
class Stages:
    """A method as three functions for the engine. Models pass between them split by NNX."""

    train: Traced  # replica → state
    unlearn: Traced  # (replica, state) → (model, diagnostics)
    score: Traced  # (replica, model) → Measured

    def __iter__(self) -> Iterator[Traced]:
        return iter((self.train, self.unlearn, self.score))


def share(data: Data, game: Game) -> Shared:
    return Shared(data.examples, game.retain, game.pool, game.test)


def trace_methods(
    task: Task, methods: Mapping[str, Method], data: Data, game: Game
) -> dict[str, Stages]:
    """Each method's stages. Stages that compute the same thing are one object."""
    shared = share(data, game)
    replica = jax.eval_shape(lambda: jax.tree.map(lambda a: a[0], deal(game, [Run(0, 0)])[1]))
    distinct: dict[tuple[str, Any], Traced] = {}

    def traced(function: Any, inputs: Any) -> Traced:
        stage = trace(function, inputs, shared)
        return distinct.setdefault((stage.digest, jax.tree.structure(stage.output)), stage)

    @functools.cache
    def training(train: Any) -> Traced:
        return traced(functools.partial(_train, task, train), replica)

    stages = {}
    for name, method in methods.items():
        with blaming(f"the training of method {name!r}"):
            train = training(method.train)
        with blaming(f"method {name!r}"):
            unlearn = traced(functools.partial(_unlearn, task, method), (replica, train.output))
            score = traced(functools.partial(_score, task), (replica, unlearn.output[0]))
        stages[name] = Stages(train, unlearn, score)
    return stages


def check_task(task: Task, data: Data) -> None:
    """Refuses labels that the model cannot predict: JAX would clamp or ignore them silently."""
    x, y = data.examples
    with blaming("the model"):
        logits = jax.eval_shape(lambda key: task.init(key)(jnp.asarray(x[:1])), jax.random.key(0))
        classes = logits.shape[-1]
    if y.dtype.kind == "f" or logits.shape[1:-1] != y.shape[1:] or classes < 2:
        raise InputError(
            f"an example has logits {list(logits.shape[1:])} and labels {y.dtype}"
            f"{list(y.shape[1:])}; give one integer label for each row of two or more logits"
        )
    if np.min(y) < 0 or np.max(y) >= classes:
        raise InputError(
            f"the labels run from {np.min(y)} to {np.max(y)} and the model has {classes} classes; "
            f"number them from 0 to {classes - 1}"
        )


def tuned(task: Task, data: Data, compute: Compute) -> Task:
    """The task with the user's micro-batch or, on a CPU, the one that its model asks for.

    Only a model can say that it treats examples independently, so no other is split unasked.
    """
    micro_batch = compute.micro_batch
    if micro_batch is None and jax.default_backend() == "cpu":
        model = nnx.eval_shape(lambda: task.init(jax.random.key(0)))
        if hasattr(model, "cpu_micro_batch"):
            micro_batch = model.cpu_micro_batch(data.examples.x.shape[1:])
    return replace(task, micro_batch=micro_batch)


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Names the user's function when tracing it fails."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, InputError) else first_line(error)
        raise InputError(f"{culprit} cannot be traced: {cause}") from error


def _job(task: Task, replica: Replica, shared: Shared) -> Job:
    return Job(
        Subset(shared.examples, shared.retain), Subset(shared.examples, replica.forget), task
    )


def _train(task: Task, train: Any, replica: Replica, shared: Shared) -> Any:
    # The tuple lets NNX split a state that is one bare array.
    return nnx.split((train(replica.train_key, _job(task, replica, shared)),))


def _unlearn(task: Task, method: Method, inputs: tuple[Replica, Any], shared: Shared) -> Any:
    replica, trained = inputs
    (state,) = nnx.merge(*trained, copy=True)
    result = method.unlearn(replica.unlearn_key, state, _job(task, replica, shared))
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("a Method's unlearn must return (model, diagnostics)")
    model, diagnostics = result
    if not isinstance(model, nnx.Module):
        raise InputError(f"it returned a {type(model).__name__}; return the model")
    if any(jnp.ndim(value) for value in diagnostics.values()):
        raise InputError("each diagnostic must be a single number")
    return nnx.split(model), {str(k): jnp.float32(value) for k, value in diagnostics.items()}


def _score(task: Task, inputs: tuple[Replica, Any], shared: Shared) -> Measured:
    replica, (graph, state) = inputs
    count = len(shared.examples.y)

    def measure(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        model = nnx.merge(graph, state, copy=True)
        model.eval()
        x, y = Subset(shared.examples, rows)[:]
        outputs = model(x).astype(jnp.float32)
        return task.score(outputs, y), task.accuracy(outputs, y)

    # Every example is scored, in row order, so that nothing of the secret reaches a score.
    size = min(count, task.micro_batch or task.batch_size)
    blocks = jnp.resize(jnp.arange(count), (-(-count // size), size))
    # Inside jit, the loop is no place for the engine to cut: scoring is short.
    scores, right = (a.ravel()[:count] for a in jax.jit(lambda b: jax.lax.map(measure, b))(blocks))
    utility = [right[rows].mean() for rows in (shared.retain, replica.forget, shared.test)]
    return Measured(
        scores=scores[shared.pool.ravel()][None],
        utility=jnp.stack(utility)[None],
        diverged=~jnp.isfinite(scores).all(),
    )
