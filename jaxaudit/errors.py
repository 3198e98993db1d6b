"""The failures that are the user's to mend, and checks that raise them."""

import numbers


class AuditError(Exception):
    """A failure whose one-line message names the cause and the fix."""


class InputError(AuditError, ValueError):
    """A bad argument, recipe, data set or audit folder."""


def check_count(name: str, value: object, least: int, most: int | None = None) -> None:
    """Refuses anything but an integer from `least` to `most`."""
    wanted = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or int(value) < least
        or (most is not None and int(value) > most)
    ):
        raise InputError(f"{name} is {value!r}; give a whole number {wanted}")
