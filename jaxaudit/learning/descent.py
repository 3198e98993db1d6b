"""One step of `fit`: a gradient, a method's direction, the optimiser, and a map of the weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import optax
from flax import nnx

from jaxaudit.data import Examples, Subset
from jaxaudit.learning import objective
from jaxaudit.learning.objective import State, Weights
from jaxaudit.learning.task import Task

Loss = Callable[[jax.Array, nnx.Module, Examples], jax.Array]


@dataclass(frozen=True)
class Step:
    """What a method sees of one training step."""

    key: jax.Array  # Fresh for each step.
    number: jax.Array  # Counted from 0 through all epochs.
    weights: Weights
    batch: Subset  # Before any augmentation.
    gradient: Weights  # Of the mean loss on this step's batch, with weight decay.
    # The same on another batch. Calls with another `draw`, a number that may follow the batch,
    # have other dropout masks and augmentations.
    gradient_on: Callable[..., Weights]


class Keys(NamedTuple):
    direction: jax.Array
    after_step: jax.Array
    batch: jax.Array


@dataclass(frozen=True)
class Descent:
    """All that stays the same from step to step. `fit` describes the functions."""

    task: Task
    graph: nnx.GraphDef
    fixed: State
    rule: optax.GradientTransformation
    keys: Keys
    loss: Loss | None
    direction: Callable[[Step], Weights]
    after_step: Callable[[jax.Array, Weights], Weights]

    def model(self, weights: Weights, state: State) -> nnx.Module:
        return nnx.merge(self.graph, weights, self.fixed, state)

    def step(
        self, weights: Weights, state: State, rule_state: Any, number: jax.Array, batch: Subset
    ) -> tuple[Weights, State, Any]:
        def gradient_on(other: Examples, draw: Any = 0) -> Weights:
            own = jax.random.fold_in(jax.random.fold_in(self.keys.batch, 2 * number + 1), draw)
            key, dropout_key = jax.random.split(own)
            given = self._given(key, Subset.of(other), reseeded(dropout_key, state))
            return objective.gradient(self.task, self.graph, weights, *given)[0]

        def value(weights: Weights) -> jax.Array:
            return objective.value(self.task, self.graph, weights, *main)

        main = self._given(jax.random.fold_in(self.keys.batch, 2 * number), batch, state)
        gradient, state = objective.gradient(self.task, self.graph, weights, *main)
        state = nnx.filter_state(state, nnx.Not(objective.FIXED))
        key = jax.random.fold_in(self.keys.direction, number)
        direction = self.direction(Step(key, number, weights, batch, gradient, gradient_on))
        updates, rule_state = _update(self.rule, direction, rule_state, weights, value)
        moved = optax.apply_updates(weights, updates)
        key = jax.random.fold_in(self.keys.after_step, number)
        return self.after_step(key, moved), state, rule_state

    def _given(self, key: jax.Array, batch: Subset, state: State) -> tuple[State, Subset, Any]:
        """The last arguments of `objective.gradient`."""
        keys, loss = jax.random.split(key), self.loss
        own = loss and (lambda part, *rest: loss(jax.random.fold_in(keys[1], part), *rest))
        augmented = objective.augmented(self.task, keys[0], batch)
        return nnx.merge_state(self.fixed, state), augmented, own


def reseeded(key: jax.Array, state: State) -> State:
    """`state` with dropout masks of its own."""
    streams, rest = nnx.split_state(state, nnx.RngKey, ...)[:2]
    old_keys, tree = jax.tree.flatten(streams)
    new_keys = [
        jax.random.split(jax.random.fold_in(key, stream), old.shape)
        for stream, old in enumerate(old_keys)
    ]
    return nnx.merge_state(jax.tree.unflatten(tree, new_keys), rest)


def _update(
    rule: Any, direction: Weights, rule_state: Any, weights: Weights, loss: Callable[[Weights], Any]
) -> Any:
    """Only a rule that asks for the loss, as a line search does, pays for it."""
    arguments = direction, rule_state, weights
    try:
        return rule.update(*arguments)
    except TypeError:
        if not isinstance(rule, optax.GradientTransformationExtraArgs):
            raise
    return rule.update(*arguments, value=loss(weights), grad=direction, value_fn=loss)
