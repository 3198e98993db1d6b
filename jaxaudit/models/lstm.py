"""The character LSTM of "Auditing of Unlearning Algorithms"."""

import itertools
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

# Enough rows for the recurrent product to run at full speed.
_CPU_MICRO_BATCH = 64

# XLA would fuse these results into loops that are not vectorised, or products into slow layouts.
_stored = jax.lax.optimization_barrier


class CharLSTM(nnx.Module):
    """Tokens [batch, time] → logits of each next token [batch, time, vocabulary].

    The defaults are the paper's, with 825,220 parameters. Layers and initial weights are PyTorch's.
    """

    def __init__(
        self,
        vocabulary: int = 100,
        embedding: int = 8,
        hidden: Sequence[int] = (256, 256),
        *,
        rngs: nnx.Rngs,
    ):
        sizes = [embedding, *hidden]
        init = _uniform(sizes[-1])
        self.embed = nnx.Embed(
            vocabulary, embedding, embedding_init=nnx.initializers.normal(1.0), rngs=rngs
        )
        self.layers = nnx.List([LSTM(*size, rngs=rngs) for size in itertools.pairwise(sizes)])
        self.head = nnx.Linear(sizes[-1], vocabulary, kernel_init=init, bias_init=init, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        chex.assert_rank(tokens, 2)
        x = self.embed(tokens.T).astype(self.head.kernel.dtype)  # Embed keeps its first dtype.
        for layer in self.layers:
            x = layer(x)
        return self.head(x).swapaxes(0, 1)

    def cpu_micro_batch(self, example: tuple[int, ...]) -> int:
        return _CPU_MICRO_BATCH


class LSTM(nnx.Module):
    """[time, batch, inputs] → [time, batch, hidden], from a zero state. Gates are i, f, g, o."""

    def __init__(self, inputs: int, hidden: int, *, rngs: nnx.Rngs):
        def param(*rows: int) -> nnx.Param:
            return nnx.Param(_uniform(hidden)(rngs.params(), (*rows, 4 * hidden)))

        self.input_kernel, self.hidden_kernel = param(inputs), param(hidden)
        # Both get the same gradient, so their sum learns at twice the rate of a single bias.
        self.input_bias, self.hidden_bias = param(), param()

    def __call__(self, x: jax.Array) -> jax.Array:
        bias = self.input_bias[...] + self.hidden_bias[...]
        return _recur(x, self.input_kernel[...], self.hidden_kernel[...], bias)


def _uniform(fan: int) -> Any:
    def init(key: jax.Array, shape: Sequence[int], dtype: Any = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -(fan**-0.5), fan**-0.5)

    return init


@jax.custom_vjp
def _recur(
    x: jax.Array, input_kernel: jax.Array, hidden_kernel: jax.Array, bias: jax.Array
) -> jax.Array:
    """One layer. Only the recurrent product is inside the time loop, in both directions."""
    return _forward(x, input_kernel, hidden_kernel, bias)[0]


def _forward(
    x: jax.Array, input_kernel: jax.Array, hidden_kernel: jax.Array, bias: jax.Array
) -> tuple[jax.Array, Any]:
    hidden = len(hidden_kernel)
    # σ(z) = (1 + tanh(z/2))/2, so one pass computes all four gates.
    half = np.repeat([0.5, 0.5, 1.0, 0.5], hidden).astype(x.dtype)

    def step(state: Any, driven: jax.Array) -> tuple[Any, Any]:
        h, c = state
        gates = _stored(jnp.tanh((driven + bias + h @ hidden_kernel) * half) * half + (1 - half))
        i, f, g, o = jnp.split(gates, 4, -1)
        new_c = _stored(f * c + i * g)
        squashed = _stored(jnp.tanh(new_c))
        new_h = o * squashed
        return (new_h, new_c), (new_h, (gates, c, squashed))

    zeros = jnp.zeros((x.shape[1], hidden), x.dtype)
    _, (hs, saved) = jax.lax.scan(step, (zeros, zeros), x @ input_kernel)
    return hs, (x, input_kernel, hidden_kernel, hs, saved)


def _backward(residuals: Any, d_hs: jax.Array) -> tuple[jax.Array, ...]:
    x, input_kernel, hidden_kernel, hs, saved = residuals
    backwards = _stored(hidden_kernel.T)

    def step(later: Any, now: Any) -> tuple[Any, jax.Array]:
        (d_h, d_c), (d_output, (gates, old_c, squashed)) = later, now
        i, f, g, o = jnp.split(gates, 4, -1)
        d_h = d_h + d_output
        d_c = _stored(d_c + d_h * o * (1 - squashed**2))
        by_gate = [
            d_c * g * i * (1 - i),
            d_c * old_c * f * (1 - f),
            d_c * i * (1 - g**2),
            d_h * squashed * o * (1 - o),
        ]
        d_z = _stored(jnp.concatenate(_stored(by_gate), -1))
        return (d_z @ backwards, d_c * f), d_z

    zeros = jnp.zeros_like(hs[0])
    _, d_zs = jax.lax.scan(step, (zeros, zeros), (d_hs, saved), reverse=True)

    def kernel_gradient(inputs: jax.Array) -> jax.Array:
        rows = inputs.reshape(-1, inputs.shape[-1])
        return _stored(rows.T) @ d_zs.reshape(len(rows), -1)

    earlier_hs = jnp.concatenate([zeros[None], hs[:-1]])
    return d_zs @ input_kernel.T, kernel_gradient(x), kernel_gradient(earlier_hs), d_zs.sum((0, 1))


_recur.defvjp(_forward, _backward)
