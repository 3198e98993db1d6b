"""Checks the images that a convolutional network is given."""

import jax
import jax.numpy as jnp

from jaxaudit.data.images import Channels, find_channels
from jaxaudit.errors import InputError


def channels_last(
    x: jax.Array, network: str, channels: int, layout: Channels | None, least: int = 1
) -> jax.Array:
    """Returns images as [batch, height, width, `channels`], whose sides are at least `least`."""
    given = x.shape[1:]
    if x.ndim == 3 and channels == 1:  # Grey images usually come without that axis.
        x = x[..., None]
    elif x.ndim == 4 and _has_channels_first(given, network, channels, layout):
        x = jnp.moveaxis(x, 1, -1)
    if x.ndim != 4 or min(x.shape[1:3]) < least:
        raise InputError(
            f"an example has shape {list(given)}; "
            f"give images [height, width, channels]{f' of at least {least}×{least}' * (least > 1)}"
        )
    return x


def _has_channels_first(
    example: tuple[int, ...], network: str, channels: int, layout: Channels | None
) -> bool:
    # A match on the last axis is no proof: `x.shape[-1]` is how many people count channels.
    is_plain = example[0] == channels != example[-1] and layout is None
    layout = "first" if is_plain else layout or find_channels(example)
    if (found := example[0 if layout == "first" else -1]) != channels:
        raise InputError(
            f"images of shape {list(example)} have {found} channels, which come {layout}, and "
            f"{network} is built for {channels}; give it channels={found}, or another layout"
        )
    return layout == "first"
