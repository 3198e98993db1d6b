"""3×3 convolutions by Winograd's F(4×4, 3×3), which needs a quarter of the multiplications.

A 4×4 tile of outputs depends on a 6×6 patch of inputs. Evaluated at six points on each axis, the
convolution is 36 independent matrix products over channels (Lavin and Gray, arXiv 1509.09308).
Images are [batch, height, width, channels] and kernels [3, 3, inputs, outputs].
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

TILE, KERNEL = 4, 3
_PATCH = TILE + KERNEL - 1
# With infinity, these make six. They round less than the usual 0, ±1, ±2.
_POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)
# Enough for the products to run at full speed, and few enough for their operands to stay in cache.
_TILES_AT_ONCE = 256

Padding = tuple[tuple[int, int], ...]

# Each transform reads its input six times, so XLA must not fuse it with whatever computes that.
_stored = jax.lax.optimization_barrier


def _powers(terms: int) -> np.ndarray:
    """Evaluates a polynomial of `terms` coefficients at the six points: [6, terms]."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_TILE, _OF_KERNEL, _OF_PATCH = _powers(TILE), _powers(KERNEL), np.linalg.inv(_powers(_PATCH)).T


def convolve(images: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """The cross-correlation at stride 1, as `lax.conv` computes it."""
    height, width = size = _output_size(images, padding)
    rows, columns = map(_count_tiles, size)
    # Flat, so that a gradient's kernel is really transposed, once, and not read across its rows.
    kernel = _stored(kernel.ravel()).reshape(kernel.shape)
    weights = _on_both(_OF_KERNEL, kernel).reshape(-1, *kernel.shape[2:])

    def of_group(images: jax.Array) -> jax.Array:
        tiles = _stored(jnp.einsum("pti,pio->pto", _patches(images, padding), weights))
        tiles = tiles.reshape(_PATCH, _PATCH, len(images), rows, columns, -1)
        tiles = _mixed(_OF_TILE.T, _along(tiles, 1), 4)
        whole = _mixed(_OF_TILE.T, _along(tiles, 0), 2)
        return whole.reshape(len(images), rows * TILE, columns * TILE, -1)[:, :height, :width]

    groups = _grouped(images, rows * columns)
    result = jax.lax.map(of_group, groups) if len(groups) > 1 else of_group(images)
    return result.reshape(-1, *result.shape[-3:])[: len(images)]


def kernel_gradient(images: jax.Array, cotangent: jax.Array, padding: Padding) -> jax.Array:
    """The gradient of `convolve` in its kernel. For one group, XLA shares the patches with that."""
    _, height, width, _ = cotangent.shape
    edges = [(0, 0), (0, -height % TILE), (0, -width % TILE), (0, 0)]

    def of_group(images: jax.Array, cotangent: jax.Array) -> jax.Array:
        tiles = _spread(_OF_TILE, jnp.pad(cotangent, edges))
        return jnp.einsum("pti,pto->pio", _patches(images, padding), tiles)

    groups = [_grouped(a, _count_tiles(height) * _count_tiles(width)) for a in (images, cotangent)]
    if len(groups[0]) == 1:
        total = of_group(images, cotangent)
    else:
        zeros = jnp.zeros((_PATCH**2, images.shape[3], cotangent.shape[3]), images.dtype)
        total, _ = jax.lax.scan(lambda sum_, pair: (sum_ + of_group(*pair), None), zeros, groups)
    return _on_both(_OF_KERNEL.T, _stored(total).reshape(_PATCH, _PATCH, *total.shape[1:]))


def _grouped(images: jax.Array, tiles_each: int) -> jax.Array:
    """Returns [groups, images in a group, ...], filled up with black images."""
    count = -(-len(images) // max(1, _TILES_AT_ONCE // tiles_each))
    filled = jnp.pad(images, [(0, -len(images) % count), (0, 0), (0, 0), (0, 0)])
    return filled.reshape(count, -1, *images.shape[1:])


def _patches(images: jax.Array, padding: Padding) -> jax.Array:
    """Transforms the overlapping input patch of every tile."""
    sizes = _output_size(images, padding)
    edges = [(low, high + -size % TILE) for (low, high), size in zip(padding, sizes, strict=True)]
    return _spread(_OF_PATCH, jnp.pad(images, [(0, 0), *edges, (0, 0)]))


def _spread(matrix: np.ndarray, images: jax.Array) -> jax.Array:
    """Applies `matrix` down and across the square at each tile: [36, tiles, channels]."""
    images, side = _stored(images), matrix.shape[1]
    for new, axis in ((0, 1), (1, 3)):
        reach = images.shape[axis] - side + 1
        lines = [jax.lax.slice_in_dim(images, at, at + reach, TILE, axis) for at in range(side)]
        images = _mixed(matrix, lines, new)
    return images.reshape(_PATCH**2, -1, images.shape[-1])


def _on_both(matrix: np.ndarray, blocks: jax.Array) -> jax.Array:
    """Applies `matrix` to each of the first two axes."""
    return _mixed(matrix, _along(_mixed(matrix, _along(blocks, 0), 0), 1), 1)


def _mixed(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """Returns `matrix @ parts` along a new `axis`. Written out, it is one vectorised loop."""
    columns = np.float32(matrix).T.reshape(len(parts), -1, *[1] * (parts[0].ndim - axis))
    first, *rest = (c * jnp.expand_dims(p, axis) for c, p in zip(columns, parts, strict=True))
    return _stored(sum(rest, first))


def _along(blocks: jax.Array, axis: int) -> list[jax.Array]:
    return [jax.lax.index_in_dim(blocks, at, axis, False) for at in range(blocks.shape[axis])]


def _output_size(images: jax.Array, padding: Padding) -> list[int]:
    sides = zip(images.shape[1:3], padding, strict=True)
    return [size + low + high - KERNEL + 1 for size, (low, high) in sides]


def _count_tiles(size: int) -> int:
    return -(-size // TILE)
