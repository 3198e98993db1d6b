"""What is learned: the model, its loss and optimiser, and how an example is scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxaudit.errors import (
    InputError,
    check_amount,
    check_choice,
    check_count,
    check_positive,
    check_seed,
)
from jaxaudit.optimizers import AnyOptimizer

# From a batch's outputs and targets to one number an example, [batch].
Measure = Callable[[jax.Array, jax.Array], jax.Array]

PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True)
class Task:
    """A learning problem for one model. `classifier` builds one and describes the fields."""

    model: Callable[..., nnx.Module]
    optimizer: AnyOptimizer
    epochs: int
    batch_size: int
    loss: Measure
    score: Measure
    accuracy: Measure
    weight_decay: float = 0.0
    max_norm: float | None = None
    keep_best: bool = False
    init_seed: int | None = None
    precision: str = "float32"
    settings: Mapping[str, Any] | None = None
    # Examples in one forward and backward pass. It changes only rounding and dropout masks.
    micro_batch: int | None = None

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs, 1)
        check_count("batch_size", self.batch_size, 1)
        check_amount("weight_decay", self.weight_decay)
        if self.max_norm is not None:
            check_positive("max_norm", self.max_norm)
        if self.init_seed is not None:
            check_seed("init_seed", self.init_seed)
        check_choice("precision", self.precision, PRECISIONS)
        if isinstance(self.model, nnx.Module):
            raise InputError(
                "the model is an instance, and every run needs fresh weights; "
                "give its class, or a function of rngs that builds it"
            )

    def init(self, key: jax.Array) -> nnx.Module:
        if self.init_seed is not None:
            key = jax.random.key(np.uint32(self.init_seed), impl="threefry2x32")
        return self.model(rngs=nnx.Rngs(key))


def classifier(
    model: Callable[..., nnx.Module],
    *,
    optimizer: AnyOptimizer,
    epochs: int,
    batch_size: int,
    weight_decay: float = 0.0,
    max_norm: float | None = None,
    keep_best: bool = False,
    init_seed: int | None = None,
    score: str = "log_odds",
    precision: str = "float32",
    settings: Mapping[str, Any] | None = None,
) -> Task:
    """A classifier of examples, or of each position in a sequence, under cross-entropy.

    Args:
        model: called as `model(rngs=...)`, gives a module from x [batch, ...] to logits
            [batch, ..., classes].
        optimizer: an Optax optimiser, or a function from the number of steps to one.
        epochs: passes over the training set.
        batch_size: examples in a step.
        weight_decay: this multiple of the weights is added to every gradient.
        max_norm: training projects the weights to this norm after every step.
        keep_best: training keeps the epoch with the lowest loss on the pool's validation set.
        init_seed: start every run from the same weights. That exposes more, and audits that start
            alone: a claim that relies on a random start is not on trial.
        score: what the attack sees of an example, "log_odds" of its label or its "loss".
        precision: of the training arithmetic. Weights and scores stay float32.
        settings: JSON values that stand for the model, optimiser and score when an audit resumes,
            such as `{"version": 2}`. By default their traced computation does.
    """
    scores = {"log_odds": log_odds, "loss": cross_entropy}
    check_choice("score", score, scores)
    return Task(
        model=model,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=batch_size,
        loss=cross_entropy,
        score=scores[score],
        accuracy=accuracy,
        weight_decay=weight_decay,
        max_norm=max_norm,
        keep_best=keep_best,
        init_seed=init_seed,
        precision=precision,
        settings=settings,
    )


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """-ln p of the label."""
    is_label = _one_hot(logits, labels)
    return _per_example(-jnp.where(is_label, jax.nn.log_softmax(logits), 0).sum(-1))


def log_odds(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """ln(p / (1 - p)) of the label, from the logits: p itself rounds to 1 in float32."""
    is_label = _one_hot(logits, labels)
    others = jax.nn.logsumexp(jnp.where(is_label, -jnp.inf, logits), -1)
    return _per_example(jnp.where(is_label, logits, 0).sum(-1) - others)


def accuracy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """1 where the label has the highest logit. Non-finite logits are wrong."""
    return _per_example((logits.argmax(-1) == labels) & jnp.isfinite(logits).all(-1))


def _one_hot(logits: jax.Array, labels: jax.Array) -> jax.Array:
    chex.assert_shape(labels, logits.shape[:-1])
    return labels[..., None] == jnp.arange(logits.shape[-1])


def _per_example(values: jax.Array) -> jax.Array:
    return values.reshape(len(values), -1).mean(1, dtype=jnp.float32)
