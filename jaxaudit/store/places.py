"""Where an audit is stored."""

import os
from pathlib import Path

from jaxaudit.errors import local_path

Place = Path


def locate(where: Place | str | os.PathLike[str]) -> Place:
    """Returns the folder that a user named."""
    return local_path(where)
