"""Keeps the model at steps named beforehand, so that one pass gives an audit of each."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx


class Watch:
    """Steps count on through all the `fit`s that are given this watch. Step 0 is their start."""

    def __init__(self, steps: Sequence[int] = ()):
        self.steps = tuple(steps)
        self.models: list[nnx.Module] = []
        self.passed = 0

    def due(self, steps: int) -> list[int]:
        """The named steps among the next `steps`, counted from here."""
        waiting = [step - self.passed for step in self.steps[len(self.models) :]]
        return [step for step in waiting if step <= steps]

    def advance(self, steps: int, models: Sequence[nnx.Module]) -> None:
        self.passed += steps
        self.models.extend(models)


def open_slots(due: Sequence[int], start: Any) -> Any:
    """One copy of the pytree `start` for each due step, on a leading axis."""
    return jax.tree.map(lambda a: jnp.broadcast_to(a, (len(due), *a.shape)), start) if due else ()


def fill_slot(slots: Any, due: Sequence[int], step: jax.Array, now: Any) -> Any:
    """Stores `now` if `step` is due."""
    if not due:
        return slots
    is_due = jnp.array(due) == step
    slot = is_due.argmax()
    return jax.tree.map(
        lambda kept, new: kept.at[slot].set(jnp.where(is_due.any(), new, kept[slot])), slots, now
    )


def read_slot(slots: Any, slot: int) -> Any:
    return jax.tree.map(lambda kept: kept[slot], slots)
