"""ResNet-18 in its usual form for small images."""

import itertools
from typing import get_args

import jax
from flax import nnx

from jaxaudit.data.images import Channels
from jaxaudit.errors import check_choice, check_count
from jaxaudit.models.inputs import channels_last


class ResNet(nnx.Module):
    """ResNet-18 for small images: [batch, height, width, channels] → logits [batch, classes].

    A 3×3 convolution without pooling comes first, as is usual for CIFAR. Four stages of two
    residual blocks with BatchNorm follow, and each later stage halves the image and doubles the
    channels. With the defaults it has 11,173,962 parameters.

    Args:
        channels: channels of an image.
        width: channels of the first stage.
        classes: logits for one image.
        layout: whether an image's channels come "first" or "last". By default its shape tells.
        rngs: draws the initial weights.

    References:
        He, Zhang, Ren and Sun, "Deep Residual Learning for Image Recognition", arXiv 1512.03385.

    Examples:
        >>> import functools, optax, jaxaudit as ja
        >>> network = functools.partial(ja.models.ResNet, 3, 16, 10)
        >>> task = ja.classifier(network, optimizer=optax.sgd(0.1, 0.9), epochs=30, batch_size=128)
    """

    def __init__(
        self,
        channels: int = 3,
        width: int = 64,
        classes: int = 10,
        *,
        layout: Channels | None = None,
        rngs: nnx.Rngs,
    ):
        check_count("the model's width", width, 1)
        if layout is not None:
            check_choice("layout", layout, get_args(Channels))
        self.layout = layout
        widths = [width, *(width * 2**stage for stage in range(4) for _ in range(2))]
        self.stem = Unit(channels, width, 3, 1, rngs)
        self.blocks = nnx.List([Block(*sizes, rngs) for sizes in itertools.pairwise(widths)])
        self.head = nnx.Linear(widths[-1], classes, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = channels_last(x, "ResNet", self.stem.conv.in_features, self.layout)
        x = jax.nn.relu(self.stem(x))
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean((1, 2)))


class Block(nnx.Module):
    """Two 3×3 units and a shortcut. A block that widens also halves the image."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs):
        stride = 1 if inputs == outputs else 2
        self.first = Unit(inputs, outputs, 3, stride, rngs)
        self.second = Unit(outputs, outputs, 3, 1, rngs)
        self.shortcut = nnx.data(None) if stride == 1 else Unit(inputs, outputs, 1, stride, rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        kept = x if self.shortcut is None else self.shortcut(x)
        return jax.nn.relu(self.second(jax.nn.relu(self.first(x))) + kept)


class Unit(nnx.Module):
    """A convolution and BatchNorm, with PyTorch's padding, momentum and scale of weights."""

    def __init__(self, inputs: int, outputs: int, side: int, stride: int, rngs: nnx.Rngs):
        self.conv = nnx.Conv(
            inputs,
            outputs,
            (side, side),
            stride,
            padding=side // 2,
            use_bias=False,
            kernel_init=nnx.initializers.variance_scaling(2.0, "fan_out", "normal"),
            rngs=rngs,
        )
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.conv(x)
        # The statistics stay float32, and would otherwise widen every later layer.
        return self.norm(x).astype(x.dtype)
