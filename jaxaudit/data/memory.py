"""What becomes of a file that is within its reader's limits and too large for the machine."""

import contextlib
from collections.abc import Iterator

from jaxaudit.errors import InputError


@contextlib.contextmanager
def holding(source: object) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        cause = f" ({error})" if str(error) else ""
        raise InputError(
            f"{source} does not fit in memory{cause}; give a part of it, or use more memory"
        ) from error
