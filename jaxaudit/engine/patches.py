"""Two-dimensional convolutions as one matrix product over patches of the image.

Under `vmap` that is a batched product, where a convolution would become a grouped one. Images are
[batch, height, width, channels] and kernels [height, width, inputs, outputs].
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# Each place in the window is one slice in the program, and one copy of the image.
_MOST_PLACES = 49

# Otherwise XLA computes whatever made the image again for each slice.
_stored = jax.lax.optimization_barrier


def apply_to(kernel: Sequence[int], size: Sequence[int], params: dict[str, Any]) -> bool:
    """Whether `convolve` takes a `kernel` of this shape and a result with sides of `size`."""
    if len(size) != 2 or params["feature_group_count"] * params["batch_group_count"] > 1:
        return False
    window = math.prod(kernel[:2])
    if params["lhs_dilation"] == (1, 1):
        return 0 < min(window, math.prod(size)) <= _MOST_PLACES
    return window <= _MOST_PLACES and params["window_strides"] == params["rhs_dilation"] == (1, 1)


def convolve(
    images: jax.Array, kernel: jax.Array, size: Sequence[int], params: dict[str, Any]
) -> jax.Array:
    """Computes `lax.conv_general_dilated` with `params`, whose result has sides of `size`."""
    strides, dilation = params["window_strides"], params["rhs_dilation"]
    options = {name: params[name] for name in ("precision", "preferred_element_type")}
    low = [low for low, _ in params["padding"]]
    if params["lhs_dilation"] != (1, 1):
        return _by_phase(images, kernel, size, low, params["lhs_dilation"], options)
    if math.prod(kernel.shape[:2]) <= math.prod(size):
        return _product(images, kernel, size, low, strides, dilation, options)
    # A kernel's gradient has a large window and a small result, and sums over the batch.
    cut = _cut(images.swapaxes(0, 3), size, kernel.shape[:2], low, dilation, strides)
    rows = kernel.transpose(2, 0, 1, 3).reshape(len(cut), -1)
    gradient = jnp.einsum("pi,po->io", cut, rows, **options)
    return gradient.reshape(*size, len(images), -1).transpose(2, 0, 1, 3)


def _product(
    images: jax.Array,
    kernel: jax.Array,
    size: Sequence[int],
    low: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    options: dict[str, Any],
) -> jax.Array:
    cut = _cut(images, kernel.shape[:2], size, low, strides, dilation)
    product = jnp.matmul(cut, kernel.reshape(-1, kernel.shape[-1]), **options)
    return product.reshape(len(images), *size, -1)


def _cut(images: jax.Array, *geometry: Sequence[int]) -> jax.Array:
    """Returns [batch · places of the result, places of the window · channels].

    `geometry` has the window, the result's size, the low padding, the strides and the dilation.
    """
    window, size, low, strides, dilation = map(np.array, geometry)
    span = (size - 1) * strides + 1
    high = span + (window - 1) * dilation - low - images.shape[1:3]
    edges = [(0, 0, 0), *zip(low.tolist(), high.tolist(), (0, 0), strict=True), (0, 0, 0)]
    padded = _stored(jax.lax.pad(images, jnp.zeros((), images.dtype), edges))
    corners = [place * dilation for place in np.ndindex(*window)]
    slices = [
        jax.lax.slice(
            padded, (0, *at, 0), (len(images), *at + span, images.shape[3]), (1, *strides, 1)
        )
        for at in corners
    ]
    return jnp.concatenate(slices, 3).reshape(-1, len(corners) * images.shape[3])


def _by_phase(
    images: jax.Array,
    kernel: jax.Array,
    size: Sequence[int],
    low: Sequence[int],
    gaps: Sequence[int],
    options: dict[str, Any],
) -> jax.Array:
    """Convolves an image with zeros between its pixels, as the gradient of a stride does.

    Every `gaps`-th output meets real pixels under the same few weights, so no zero is multiplied.
    """
    each = [-(-side // gap) for side, gap in zip(size, gaps, strict=True)]
    dtype = options["preferred_element_type"] or images.dtype

    def of_phase(phase: Sequence[int]) -> jax.Array:
        padding, first = np.divmod(np.subtract(low, phase), gaps)
        weights = kernel[first[0] :: gaps[0], first[1] :: gaps[1]]
        if not weights.size:
            return jnp.zeros((len(images), *each, kernel.shape[3]), dtype)
        return _product(images, weights, each, padding.tolist(), (1, 1), (1, 1), options)

    phases = _stored(jnp.stack([*map(of_phase, itertools.product(*map(range, gaps)))]))
    woven = phases.reshape(*gaps, *phases.shape[1:]).transpose(2, 3, 0, 4, 1, 5)
    return woven.reshape(len(images), *np.multiply(each, gaps), -1)[:, : size[0], : size[1]]
