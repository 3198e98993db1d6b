"""`fit`, the one training loop, written for one model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from jaxaudit.data import Examples, Subset
from jaxaudit.errors import InputError, check_count
from jaxaudit.learning import objective
from jaxaudit.learning.course import Course
from jaxaudit.learning.objective import State, Weights
from jaxaudit.learning.optimizers import AnyOptimizer
from jaxaudit.learning.stopping import Until, pick
from jaxaudit.learning.task import Task
from jaxaudit.learning.watch import Watch, fill_slot, open_slots, read_slot


@dataclass(frozen=True)
class Step:
    """What a method sees of one training step."""

    key: jax.Array  # Fresh for each step.
    number: jax.Array  # Counted from 0 through all epochs.
    weights: Weights
    batch: Subset  # Before any augmentation.
    gradient: Weights  # Of the mean loss on this step's batch, with weight decay.
    gradient_on: Callable[[Examples], Weights]  # The same on another batch.


class _Carry(NamedTuple):
    weights: Weights
    state: State
    rule_state: Any
    watched: Any
    stopping: Any


def steps_per_epoch(examples: Subset, task: Task) -> int:
    return math.ceil(len(examples) / task.batch_size)


def fit(
    key: jax.Array,
    model: nnx.Module,
    examples: Subset,
    task: Task,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    optimizer: AnyOptimizer | None = None,
    loss: Callable[[jax.Array, nnx.Module, Examples], jax.Array] | None = None,
    direction: Callable[[Step], Weights] = lambda step: step.gradient,
    after_step: Callable[[jax.Array, Weights], Weights] = lambda key, weights: weights,
    trainable: nnx.filterlib.Filter = nnx.Param,
    watch: Watch | None = None,
    best_on: Subset | None = None,
    until: Until | None = None,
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
        steps: an exact number of steps, in place of `epochs`.
        optimizer: by default the task's. Its state starts afresh.
        loss: `(key, model, batch) → [batch]`, in place of the task's.
        direction: what the optimiser is given in place of the gradient.
        after_step: maps the weights after each step, as a projection or noise does.
        trainable: the weights that change.
        watch: `job.watch`, if these steps count towards those that are audited on the way.
        best_on: return the model after the epoch with the lowest loss here, not the last.
        until: a rule that may end the training early.
    """
    total = _count_steps(examples, task, epochs, steps)
    if total == 0:
        return nnx.clone(model)
    course = Course(len(examples), task.batch_size, total)
    parts, _, batch_size = course.shape
    objective.check_micro_batches(task, model, batch_size)
    optimizer = task.optimizer if optimizer is None else optimizer
    rule = optimizer(total) if callable(optimizer) else optimizer
    watch = watch or Watch()
    due = watch.due(total)
    order_key, dropout_key, direction_key, after_key, batch_key = jax.random.split(key, 5)
    graph, whole = nnx.split(_for_training(dropout_key, model))
    weights, fixed, state = nnx.split_state(
        whole, nnx.All(nnx.Param, trainable), objective.FIXED, ...
    )[:3]

    def built(weights: Weights, state: State) -> nnx.Module:
        return nnx.merge(graph, weights, fixed, state)

    def step(carry: _Carry, number: jax.Array, rows: jax.Array) -> _Carry:
        def given(batch: Subset, state: State, turn: int) -> tuple[State, Subset, Any]:
            keys = jax.random.split(jax.random.fold_in(batch_key, 2 * number + turn))
            own = loss and (lambda part, *rest: loss(jax.random.fold_in(keys[1], part), *rest))
            return nnx.merge_state(fixed, state), objective.augmented(task, keys[0], batch), own

        def gradient_on(*arguments: Any) -> tuple[Weights, State]:
            return objective.gradient(task, graph, carry.weights, *arguments)

        batch = Subset(examples.source, rows)
        main = given(batch, carry.state, 0)
        gradient, state = gradient_on(*main)
        state = nnx.filter_state(state, nnx.Not(objective.FIXED))
        seen = Step(
            key=jax.random.fold_in(direction_key, number),
            number=number,
            weights=carry.weights,
            batch=batch,
            gradient=gradient,
            gradient_on=lambda other: gradient_on(*given(Subset.of(other), state, 1))[0],
        )
        updates, rule_state = _update(
            rule,
            direction(seen),
            carry,
            lambda weights: objective.value(task, graph, weights, *main),
        )
        moved = optax.apply_updates(carry.weights, updates)
        weights = after_step(jax.random.fold_in(after_key, number), moved)
        watched = fill_slot(carry.watched, due, number + 1, (weights, state))
        stopping = until and until.check(carry.stopping, number + 1, total, (weights, state), built)
        return _Carry(weights, state, rule_state, watched, stopping)

    def step_unless_idle(carry: _Carry, inputs: Any) -> tuple[_Carry, None]:
        number, is_real, rows = inputs
        is_real = is_real if course.has_idle_steps else True
        stepped = _when(is_real, lambda: step(carry, number, rows), carry)
        # A branch that differs between replicas would give each its own copy of all that it reads.
        return pick(carry.stopping.is_met, carry, stepped) if until else stepped, None

    def block(carried: tuple[_Carry, Any, jax.Array], number: jax.Array) -> tuple[Any, None]:
        (carry, best, rows), (epoch, part) = carried, jnp.divmod(number, parts)
        epoch_key = jax.random.fold_in(order_key, epoch)
        rows = _when(
            parts == 1 or part == 0, lambda: course.arrange(epoch_key, examples.rows), rows
        )
        carry, _ = jax.lax.scan(step_unless_idle, carry, (*course.number(epoch, part), rows[part]))

        def judged(on: Subset) -> Any:
            (losses,) = objective.measure(task, built(*carry[:2]), on, [task.loss])
            return _lower((losses.mean(), *carry[:2]), best, epoch == 0)

        if best_on is not None:
            best = _when(parts == 1 or part == parts - 1, lambda: judged(best_on), best)
        return (carry, best, rows), None

    first = weights, state
    start = (
        _Carry(*first, rule.init(weights), open_slots(due, first), until and until.begin(first)),
        None if best_on is None else (jnp.float32(0), *first),
        jnp.zeros(course.shape, examples.rows.dtype),
    )
    (end, best, _), _ = jax.lax.scan(block, start, jnp.arange(course.blocks))
    last = until.end(end.stopping, end[:2]) if until else end[:2]
    views = [read_slot(end.watched, slot) for slot in range(len(due))]
    if until:  # A step that was never reached shows the model that stopped.
        views = [
            pick(until.steps < step, last, view) for step, view in zip(due, views, strict=True)
        ]
    watch.advance(total, [built(*view) for view in views])
    return built(*(last if best is None else best[1:]))


def _update(rule: Any, direction: Weights, carry: _Carry, loss: Callable[[Weights], Any]) -> Any:
    """Only a rule that asks for the loss, as a line search does, pays for it."""
    arguments = direction, carry.rule_state, carry.weights
    try:
        return rule.update(*arguments)
    except TypeError:
        if not isinstance(rule, optax.GradientTransformationExtraArgs):
            raise
    return rule.update(*arguments, value=loss(carry.weights), grad=direction, value_fn=loss)


def _count_steps(examples: Subset, task: Task, epochs: int | None, steps: int | None) -> int:
    if steps is None:
        epochs = task.epochs if epochs is None else epochs
        check_count("epochs", epochs, 0)
        return epochs * steps_per_epoch(examples, task)
    if epochs is not None:
        raise InputError("fit is given both epochs and steps; give one of them")
    check_count("steps", steps, 0)
    return steps


def _when(condition: Any, compute: Callable[[], Any], otherwise: Any) -> Any:
    """A plain True costs no branch, and so no copy of the weights."""
    return compute() if condition is True else jax.lax.cond(condition, compute, lambda: otherwise)


def _lower(new: tuple[Any, ...], old: Any, is_first: jax.Array) -> Any:
    """Whichever has the lower loss, which comes first in each."""
    return pick(is_first | (new[0] < old[0]), new, old)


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
