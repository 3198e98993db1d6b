"""Ends a `fit` when its model has grown too poor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx


class Stopping(NamedTuple):
    is_met: jax.Array
    is_armed: jax.Array
    steps: jax.Array
    passed: Any  # To go back to: the arrays at the last check that passed, after `steps`.


@dataclass
class Until:
    """A rule for one `fit`, which leaves in `steps` how many the model it returns has taken.

    Attributes:
        is_met: of the model, after each `every` steps.
        every: steps between two checks.
        go_back: whether to return the model of the last check that passed, and not this one's.
        is_patient: whether the rule applies only once a check has passed, as after a fresh start.
    """

    is_met: Callable[[nnx.Module], jax.Array]
    every: int
    go_back: bool = False
    is_patient: bool = False
    steps: Any = 0

    def begin(self, arrays: Any) -> Stopping:
        is_armed = jnp.bool_(not self.is_patient)
        return Stopping(jnp.bool_(False), is_armed, jnp.int32(0), arrays if self.go_back else None)

    def check(
        self,
        before: Stopping,
        steps: jax.Array,
        total: int,
        arrays: Any,
        build: Callable[..., nnx.Module],
    ) -> Stopping:
        steps = jnp.int32(steps)  # As in `begin`, under jax_enable_x64 too.

        def judge() -> Stopping:
            is_poor = self.is_met(build(*arrays))
            is_met, is_armed = is_poor & before.is_armed, before.is_armed | ~is_poor
            if not self.go_back:
                return Stopping(is_met, is_armed, steps, None)
            return Stopping(
                is_met, is_armed, *optax.tree.where(is_met, before[2:], (steps, arrays))
            )

        return jax.lax.cond((steps % self.every == 0) | (steps == total), judge, lambda: before)

    def end(self, stopping: Stopping, arrays: Any) -> Any:
        self.steps = stopping.steps
        return stopping.passed if self.go_back else arrays
