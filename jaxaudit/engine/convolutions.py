"""Swaps a traced function's convolutions for faster ones that compute the same.

On the CPU, XLA moves a convolution into its one fast layout only outside loops, so the transposed
convolutions of a gradient run some 25 times slower inside `scan`. This works on the jaxpr after
differentiation, so it needs no change to a model and reaches every derivative of it.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxaudit.engine import jaxprs, patches, winograd

PRIMITIVE = "conv_general_dilated"
LOWERINGS = ("native", "channels_last", "patches", "winograd")
_STEPS = ("window_strides", "lhs_dilation", "rhs_dilation")
# With fewer channels, Winograd's transforms cost more than its products save.
_MIN_WINOGRAD_CHANNELS = 16


def lower(jaxpr: Any, lowering: str) -> Any:
    if lowering == "native":
        return jaxpr
    return jaxprs.substitute(
        jaxpr, PRIMITIVE, lambda eqn, _: functools.partial(_convolve, lowering, eqn.params)
    )


def _convolve(lowering: str, params: dict[str, Any], lhs: jax.Array, rhs: jax.Array) -> jax.Array:
    (batch, inputs, *space), (outputs, summed, *window), out = params["dimension_numbers"]
    operands = lhs.transpose(batch, *space, inputs), rhs.transpose(*window, summed, outputs)
    convolve = functools.partial(_channels_last, params)
    like = jax.eval_shape(convolve, *operands)
    # XLA's own strided convolutions, and their gradients, are the slowest on a CPU.
    # In a kernel's gradient, whose window is the larger, the stride has become a dilation.
    is_gradient = operands[1].shape[:-2] > like.shape[1:-1]
    steps = params["rhs_dilation" if is_gradient else "window_strides"]
    is_strided = max([1, *steps, *params["lhs_dilation"]]) > 1
    wants_patches = lowering == "patches" or (lowering == "winograd" and is_strided)
    if lowering == "winograd" and (tiled := _tiled(params, operands[1], like)):
        # The transforms magnify rounding, which bfloat16 cannot afford.
        result = tiled(*map(jnp.float32, operands), params["padding"]).astype(like.dtype)
    elif wants_patches and patches.apply_to(operands[1].shape, like.shape[1:-1], params):
        result = patches.convolve(*operands, like.shape[1:-1], params)
    else:
        result = convolve(*operands)
    return jnp.moveaxis(result, range(result.ndim), (out[0], *out[2:], out[1]))


def _channels_last(params: dict[str, Any], images: jax.Array, kernel: jax.Array) -> jax.Array:
    last = images.ndim - 1
    pixels = (0, last, *range(1, last))
    numbers = jax.lax.ConvDimensionNumbers(pixels, (last, last - 1, *range(last - 1)), pixels)
    return jax.lax.conv_general_dilated_p.bind(
        images, kernel, **{**params, "dimension_numbers": numbers}
    )


def _tiled(params: dict[str, Any], kernel: Any, result: Any) -> Callable[..., jax.Array] | None:
    """The Winograd form of a channels-last convolution, if it has one that pays."""
    is_plain = (
        all(params[name] == (1, 1) for name in _STEPS)
        and params["feature_group_count"] == params["batch_group_count"] == 1
        and min(map(min, params["padding"])) >= 0
        and params["precision"] is None
        and result.dtype in (jnp.float32, jnp.bfloat16)
    )
    if is_plain and kernel.shape[:2] == (3, 3) and min(kernel.shape[2:]) >= _MIN_WINOGRAD_CHANNELS:
        return winograd.convolve
    if (
        is_plain
        and result.shape[1:3] == (3, 3)
        and min(result.shape[::3]) >= _MIN_WINOGRAD_CHANNELS
    ):
        return _as_kernel_gradient
    return None


def _as_kernel_gradient(lhs: jax.Array, rhs: jax.Array, padding: winograd.Padding) -> jax.Array:
    """A convolution with a 3×3 result is a kernel's gradient, with batch and channels swapped."""
    gradient = winograd.kernel_gradient(lhs.swapaxes(0, 3), rhs.transpose(2, 0, 1, 3), padding)
    return gradient.transpose(2, 0, 1, 3)
