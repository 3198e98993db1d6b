"""The usual augmentation of small images."""

from dataclasses import dataclass
from typing import get_args

import jax
import jax.numpy as jnp

from jaxaudit.data.images import Channels, find_channels
from jaxaudit.errors import InputError, check_choice, check_count


@dataclass(frozen=True)
class CropAndFlip:
    """Crops an image at random and mirrors it half of the time. Give it as a task's `augment`.

    Attributes:
        padding: pixels of zeros on each side, from which a crop of the image's size is taken.
        flip: whether to mirror left and right.
        channels: whether they come "first" or "last". By default the image's shape tells.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxaudit as ja
        >>> ja.CropAndFlip(padding=4)(jax.random.key(0), jnp.ones((32, 32, 3))).shape
        (32, 32, 3)
    """

    padding: int = 4
    flip: bool = True
    channels: Channels | None = None

    def __post_init__(self) -> None:
        check_count("the crop's padding", self.padding, 0)
        if self.channels is not None:
            check_choice("channels", self.channels, get_args(Channels))

    def __call__(self, key: jax.Array, image: jax.Array) -> jax.Array:
        is_first = image.ndim == 3 and (self.channels or find_channels(image.shape)) == "first"
        axes = (1, 2) if is_first else (0, 1)
        if image.ndim not in (2, 3) or self.padding >= min(image.shape[axis] for axis in axes):
            raise InputError(
                f"an example has shape {list(image.shape)}; crops and flips need images"
                + f" whose sides are longer than the padding of {self.padding}" * (image.ndim > 1)
            )
        crop_key, flip_key = jax.random.split(key)
        edges = [(self.padding * (axis in axes),) * 2 for axis in range(image.ndim)]
        corner = jax.random.randint(crop_key, [image.ndim], 0, 2 * jnp.array(edges)[:, 0] + 1)
        image = jax.lax.dynamic_slice(jnp.pad(image, edges), corner, image.shape)
        is_mirrored = self.flip and jax.random.bernoulli(flip_key)
        return jnp.where(is_mirrored, jnp.flip(image, axes[1]), image)
