"""A decoder's layers. Their weights have the names and shapes of a Hugging Face checkpoint."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from jaxaudit.errors import InputError
from jaxaudit.language.architecture import Architecture, Lora
from jaxaudit.learning.frozen import Frozen

_INITIAL_SPREAD = 0.02


@dataclass(frozen=True)
class Source:
    """Hands out weights by name: pretrained ones, or else fresh ones."""

    pretrained: Mapping[str, Any] | None
    rngs: nnx.Rngs
    is_frozen: bool
    prefix: str = ""

    def __getitem__(self, name: str) -> "Source":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def take(self, name: str, shape: tuple[int, ...], fill: float | None = None) -> nnx.Variable:
        name = self.prefix + name
        if self.pretrained is None:
            value = (
                _INITIAL_SPREAD * self.rngs.params.normal(shape)
                if fill is None
                else jnp.full(shape, fill, jnp.float32)
            )
        elif name not in self.pretrained or self.pretrained[name].shape != shape:
            raise InputError(
                f"its weights have no {name} of shape {list(shape)}; "
                "give those that go with its configuration"
            )
        else:
            value = jnp.asarray(self.pretrained[name])
        return (
            Frozen(value, source=name) if self.is_frozen else nnx.Param(value.astype(jnp.float32))
        )


class Linear(nnx.Module):
    """GPT-2's has a bias and a kernel [inputs, outputs]. Llama's has [outputs, inputs] alone."""

    def __init__(self, inputs: int, outputs: int, family: str, source: Source):
        is_gpt2 = family == "gpt2"
        self.kernel = source.take("weight", (inputs, outputs) if is_gpt2 else (outputs, inputs))
        self.bias = source.take("bias", (outputs,), 0) if is_gpt2 else nnx.data(None)

    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.kernel[...].astype(x.dtype)
        return x @ kernel.T if self.bias is None else x @ kernel + self.bias[...].astype(x.dtype)


class Norm(nnx.Module):
    """GPT-2's LayerNorm, or Llama's RMSNorm."""

    def __init__(self, sizes: Architecture, source: Source):
        self.epsilon, self.scale = sizes.epsilon, source.take("weight", (sizes.width,), 1)
        self.bias = (
            source.take("bias", (sizes.width,), 0) if sizes.family == "gpt2" else nnx.data(None)
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        wide = x.astype(jnp.float32)
        wide = wide if self.bias is None else wide - wide.mean(-1, keepdims=True)
        wide = (
            wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + self.epsilon) * self.scale[...]
        )
        return (wide if self.bias is None else wide + self.bias[...]).astype(x.dtype)


class Adapter(nnx.Module):
    """LoRA's addition to a projection. It starts at 0."""

    def __init__(self, inputs: int, outputs: int, lora: Lora, rngs: nnx.Rngs):
        reach = 1 / math.sqrt(inputs)
        self.down = nnx.Param(rngs.params.uniform((inputs, lora.rank), minval=-reach, maxval=reach))
        self.up, self.factor = nnx.Param(jnp.zeros((lora.rank, outputs))), lora.alpha / lora.rank

    def __call__(self, x: jax.Array) -> jax.Array:
        return (self.factor * (x @ self.down[...])) @ self.up[...]


def rotated(x: jax.Array, base: float) -> jax.Array:
    """Rotary positions on x [batch, positions, heads, size], pairing the two halves."""
    half = x.shape[-1] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] * base ** (-jnp.arange(half) / half)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    first, second = x[..., :half], x[..., half:]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
