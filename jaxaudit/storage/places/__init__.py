"""Where an audit is stored: on a file system, or in a bucket."""

import os

from jaxaudit.errors import InputError, local_path, url_scheme
from jaxaudit.storage.places.bucket import InBucket
from jaxaudit.storage.places.client import SCHEMES
from jaxaudit.storage.places.interface import Place
from jaxaudit.storage.places.local import Local

__all__ = ["Local", "Place", "Where", "locate"]

Where = str | os.PathLike[str]


def locate(where: Where) -> Place:
    """Returns the folder that a user named. A bucket is refused at once if it cannot be listed."""
    if isinstance(where, Place):
        return where
    if (scheme := url_scheme(where)) is None:
        return Local(local_path(where))
    if scheme in SCHEMES:
        return InBucket.at(str(where))
    # The rest of a URL may hold a password or a token.
    raise InputError(
        f"{scheme}://… is a URL of a kind that jaxaudit does not use; "
        "give a local folder, s3://BUCKET/FOLDER or gs://BUCKET/FOLDER"
    )
