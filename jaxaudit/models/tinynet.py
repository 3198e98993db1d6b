"""TinyNet, the convolutional network of "Auditing of Unlearning Algorithms"."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, get_args

import chex
import jax
import jax.numpy as jnp
from flax import nnx

from jaxaudit.data.images import Channels
from jaxaudit.errors import InputError, check_choice
from jaxaudit.models.inputs import channels_last

_FEATURES_IN_CACHE = 2**19


class TinyNet(nnx.Module):
    """A small convolutional network: images [batch, height, width, channels] → [batch, classes].

    Each width gives two units of 3×3 convolution, GroupNorm and ReLU, then a 2×2 max-pool. A global
    mean and a dense layer end it. The defaults are the paper's, with 273,828 parameters.

    Args:
        channels: channels of an image.
        widths: channels of each stage.
        classes: logits for one image.
        groups: GroupNorm's groups, which must divide every width.
        epsilon: added to GroupNorm's variance.
        fan: whether the He normal weights are scaled by the fan "in" or "out".
        layout: whether an image's channels come "first" or "last". By default its shape tells.
        rngs: draws the initial weights.

    References:
        Sarmasarkar, Koloskova and Koyejo, "Auditing of Unlearning Algorithms", arXiv 2607.05898.
    """

    def __init__(
        self,
        channels: int = 3,
        widths: Sequence[int] = (64, 128),
        classes: int = 100,
        *,
        groups: int = 8,
        epsilon: float = 1e-6,
        fan: Literal["in", "out"] = "in",
        layout: Channels | None = None,
        rngs: nnx.Rngs,
    ):
        if layout is not None:
            check_choice("layout", layout, get_args(Channels))
        self.layout = layout
        if not widths or any(width % groups for width in widths):
            raise InputError(
                f"the widths are {list(widths)}; give multiples of the {groups} groups"
            )
        mode: Literal["fan_in", "fan_out"] = "fan_in" if fan == "in" else "fan_out"
        init = nnx.initializers.variance_scaling(2.0, mode, "truncated_normal")
        sizes = list(itertools.pairwise([channels, *(width for width in widths for _ in range(2))]))
        self.convs = nnx.List([nnx.Conv(*s, (3, 3), kernel_init=init, rngs=rngs) for s in sizes])
        self.norms = nnx.List([GroupNorm(width, groups, epsilon) for _, width in sizes])
        self.head = nnx.Linear(widths[-1], classes, kernel_init=init, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        least = 2 ** (len(self.convs) // 2)
        x = channels_last(x, "TinyNet", self.convs[0].in_features, self.layout, least)
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = norm(conv(x))
            # Pooling and ReLU commute, and in this order ReLU has a quarter of the work.
            x = jax.nn.relu(max_pool(x) if depth % 2 else x)
        return self.head(x.mean((1, 2)))

    def cpu_micro_batch(self, example: tuple[int, ...]) -> int:
        pixels = math.prod(example) // self.convs[0].in_features
        return max(1, _FEATURES_IN_CACHE // (pixels * self.convs[0].out_features))


class GroupNorm(nnx.Module):
    """`nnx.GroupNorm` as sums over pixels and one multiply-add, forwards and backwards."""

    def __init__(self, channels: int, groups: int, epsilon: float):
        self.groups, self.epsilon = groups, epsilon
        self.scale, self.bias = nnx.Param(jnp.ones(channels)), nnx.Param(jnp.zeros(channels))

    def __call__(self, x: jax.Array) -> jax.Array:
        chex.assert_shape(x, (None, None, None, *self.scale.shape))

        def group_mean(values: jax.Array) -> jax.Array:
            by_channel = values.mean((1, 2)).reshape(len(x), self.groups, -1)
            return jnp.repeat(by_channel.mean(-1), by_channel.shape[-1], -1)[:, None, None]

        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        mean = group_mean(wide)
        variance = jnp.maximum(0, group_mean(wide * wide) - mean**2)
        gain = self.scale[...] * jax.lax.rsqrt(variance + self.epsilon)
        return (wide * gain + (self.bias[...] - mean * gain)).astype(x.dtype)


def max_pool(x: jax.Array) -> jax.Array:
    """A 2×2 `nnx.max_pool` with a cheaper gradient.

    Not by `jnp.max`, whose gradient looks for an entry that equals the maximum. XLA may compute
    the entries a second time with other rounding, and then that gradient is NaN.
    """
    batch, height, width, channels = x.shape
    even = x[:, : height // 2 * 2, : width // 2 * 2]
    x = even.reshape(batch, height // 2, 2, width // 2, 2, channels)
    for axis in (2, 3):
        first, second = jnp.unstack(x, axis=axis)
        x = jnp.where(first >= second, first, second)
    return x
