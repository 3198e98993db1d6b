"""Whether images are [height, width, channels], as in JAX, or have PyTorch's channels first."""

from typing import Literal

from jaxaudit.errors import InputError

Channels = Literal["first", "last"]


def find_channels(shape: tuple[int, ...]) -> Channels:
    """Returns where the channels are in an image of `shape`, and refuses a doubtful [3, 32, 3]."""
    first, last = _signs_of_channels(*shape), _signs_of_channels(*shape[::-1])
    if first >= last + 2:
        return "first"
    if last > first or not first:
        return "last"
    raise InputError(
        f"images of shape {list(shape)} could have their channels first or last; say which with "
        "the key channels in a recipe, or in Python with Data's channels or the model's layout"
    )


def _signs_of_channels(end: int, middle: int, other_end: int) -> int:
    """Counts the hints that axis `end` holds channels: it is short, 1 or 3, and the rest square."""
    return (end <= 4) + (end in (1, 3)) + (middle == other_end)
