"""3×3 convolutions by Winograd's F(4×4, 3×3), which needs a quarter of the multiplications.

A 4×4 tile of outputs depends on a 6×6 patch of inputs. Evaluated at six points on each axis, the
convolution is 36 independent matrix products over channels (Lavin and Gray, arXiv 1509.09308).
Images are [batch, height, width, channels] and kernels [3, 3, inputs, outputs].
"""

import jax
import jax.numpy as jnp
import numpy as np

TILE, KERNEL = 4, 3
_PATCH = TILE + KERNEL - 1
# With infinity, these make six. They round less than the usual 0, ±1, ±2.
_POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)

Padding = tuple[tuple[int, int], ...]

# Fused with a reshape, a gather or transpose is no longer vectorised and takes 20 times as long.
_stored = jax.lax.optimization_barrier


def _powers(terms: int) -> np.ndarray:
    """Evaluates a polynomial of `terms` coefficients at the six points: [6, terms]."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_TILE, _OF_KERNEL, _OF_PATCH = (
    np.kron(axis, axis).astype(np.float32)
    for axis in (_powers(TILE), _powers(KERNEL), np.linalg.inv(_powers(_PATCH)).T)
)


def convolve(images: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """The cross-correlation at stride 1, as `lax.conv` computes it."""
    batch, (height, width) = len(images), _output_size(images, padding)
    patches = _transform(_OF_PATCH, _patches(images, padding))
    weights = _transform(_OF_KERNEL, kernel.reshape(-1, *kernel.shape[2:]))
    tiles = _transform(_OF_TILE.T, jnp.einsum("pti,pio->pto", patches, weights))
    rows, columns = _count_tiles(height), _count_tiles(width)
    tiles = tiles.reshape(TILE, TILE, batch, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    return tiles.reshape(batch, rows * TILE, columns * TILE, -1)[:, :height, :width]


def kernel_gradient(images: jax.Array, cotangent: jax.Array, padding: Padding) -> jax.Array:
    """The gradient of `convolve` in its kernel. XLA shares the patches between the two."""
    batch, height, width, outputs = cotangent.shape
    rows, columns = _count_tiles(height), _count_tiles(width)
    whole = jnp.pad(cotangent, [(0, 0), (0, -height % TILE), (0, -width % TILE), (0, 0)])
    tiles = whole.reshape(batch, rows, TILE, columns, TILE, outputs).transpose(2, 4, 0, 1, 3, 5)
    tiles = _transform(_OF_TILE, tiles.reshape(TILE**2, -1, outputs))
    patches = _transform(_OF_PATCH, _patches(images, padding))
    weights = _transform(_OF_KERNEL.T, jnp.einsum("pti,pto->pio", patches, tiles))
    return weights.reshape(KERNEL, KERNEL, -1, outputs)


def _patches(images: jax.Array, padding: Padding) -> jax.Array:
    """The overlapping input patch of every tile: [36, tiles, channels]."""
    sizes = _output_size(images, padding)
    edges = [(low, high + -size % TILE) for (low, high), size in zip(padding, sizes, strict=True)]
    padded = jnp.pad(images, [(0, 0), *edges, (0, 0)])
    batch, height, width, channels = padded.shape
    down, across, image, top, left = np.ix_(
        *map(np.arange, (_PATCH, _PATCH, batch)),
        *(np.arange(0, size, TILE) for size in sizes),
    )
    # One gather of whole pixels runs and compiles faster than 36 strided slices.
    pixels = (image * height + top + down) * width + left + across
    return _stored(padded.reshape(-1, channels))[pixels.reshape(_PATCH**2, -1)]


def _transform(matrix: np.ndarray, blocks: jax.Array) -> jax.Array:
    return (matrix @ _stored(blocks).reshape(len(blocks), -1)).reshape(-1, *blocks.shape[1:])


def _output_size(images: jax.Array, padding: Padding) -> list[int]:
    sides = zip(images.shape[1:3], padding, strict=True)
    return [size + low + high - KERNEL + 1 for size, (low, high) in sides]


def _count_tiles(size: int) -> int:
    return -(-size // TILE)
