"""Examples in memory, and the views of them that replicas hold."""

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from jaxaudit.errors import InputError

# Reports and `analyze` read files through this room, and do not wait for JAX.
if TYPE_CHECKING:
    import jax


class Examples(NamedTuple):
    """Inputs x [n, ...] and targets y [n, ...]."""

    x: Any
    y: Any


@dataclass(frozen=True)
class Subset:
    """Some rows of the one copy of the data that a device holds."""

    source: Examples
    rows: "jax.Array"  # [n]

    @classmethod
    def of(cls, examples: Examples) -> "Subset":
        import jax.numpy as jnp

        return cls(examples, jnp.arange(len(examples.y)))

    def __len__(self) -> int:
        return self.rows.shape[0]

    def __add__(self, other: "Subset") -> "Subset":
        import jax.numpy as jnp

        return Subset(self.source, jnp.concatenate([self.rows, other.rows]))

    def __iter__(self) -> NoReturn:
        # JAX clamps an index, so Python's fallback on __getitem__ would never end.
        raise InputError("examples cannot be looped over; use .x and .y, or give them to fit")

    def __getitem__(self, positions: "jax.Array | slice") -> Examples:
        rows = self.rows[positions]
        return Examples(self.source.x[rows], self.source.y[rows])

    @property
    def x(self) -> "jax.Array":
        return self[:].x

    @property
    def y(self) -> "jax.Array":
        return self[:].y


@dataclass(frozen=True)
class Data:
    """Checked examples on the host. The last `test_count` came as a test set."""

    examples: Examples
    test_count: int
    classes: int | None = None  # Where the labels may not show them all.
    pool: np.ndarray | None = None  # Rows [m, batch size], where the data fixes its forget batches.
    pool_name: str | None = None  # What a report calls them.
    ids: np.ndarray | None = None  # What it calls each example, if not by its row.
    scored_every: int = 1  # Within a batch, where neighbouring rows overlap.

    def count_classes(self) -> int:
        return self.classes or int(self.examples.y.max()) + 1

    def __len__(self) -> int:
        return len(self.examples.y)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.test_count}".encode())
        for array in self.examples:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array.data)
        return digest.hexdigest()[:32]


def from_arrays(train: Any, test: Any = None) -> Data:
    """Checks the pairs (x, y) and joins them, test examples last."""
    examples = _checked("training", train)
    if test is None:
        return Data(examples, 0)
    held_out = _checked("test", test)
    for name, ours, theirs in zip("xy", examples, held_out, strict=True):
        if (ours.shape[1:], ours.dtype) != (theirs.shape[1:], theirs.dtype):
            raise InputError(
                f"a training {name} is {ours.dtype}{list(ours.shape[1:])} and a test {name} is "
                f"{theirs.dtype}{list(theirs.shape[1:])}; give both the same shape and type"
            )
    joined = Examples(*map(np.concatenate, zip(examples, held_out, strict=True)))
    return Data(joined, len(held_out.y))


def standardised(data: Data) -> Data:
    """With mean 0 and variance 1 along the inputs' last axis, over the training examples."""
    x, y = data.examples
    training = x[: len(data) - data.test_count].reshape(-1, x.shape[-1] if x.ndim > 1 else 1)
    mean, spread = (np.float32(f(training, 0, dtype=np.float64)) for f in (np.mean, np.std))
    return replace(data, examples=Examples((x - mean) / np.where(spread > 0, spread, 1), y))


def _checked(role: str, pair: Any) -> Examples:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"the {role} data is a {type(pair).__name__}; give a pair (x, y)")
    x, y = _numeric(f"{role} x", pair[0]), _numeric(f"{role} y", pair[1])
    if len(x) != len(y):
        raise InputError(
            f"the {role} data has {len(x):,} inputs and {len(y):,} targets; give one of each a row"
        )
    return Examples(x, y if y.dtype.kind == "f" else y.astype(np.int32))


def _numeric(name: str, values: Any) -> np.ndarray:
    """Floats become float32 and integers int32. Bytes stay bytes: images are large."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is ragged; pad its rows to one shape") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        raise InputError(
            f"{name} is {array.dtype}{list(array.shape)}; give numbers, one row for each example"
        )
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    with np.errstate(over="ignore"):
        narrow = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)
    sound = np.isfinite(narrow) if array.dtype.kind == "f" else narrow == array
    if not sound.all():
        row = np.unravel_index(np.argmin(sound), sound.shape)[0]
        raise InputError(
            f"{name} has a value in row {row} that is not a finite 32-bit number; mend or drop it"
        )
    return narrow
