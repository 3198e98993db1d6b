"""Data sets by their TensorFlow Datasets name, downloaded and cached as TFDS does."""

import contextlib
import errno
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from jaxaudit.data.arrays import Data, from_arrays
from jaxaudit.data.text import Corpus
from jaxaudit.errors import AuditError, InputError, first_line, local_path
from jaxaudit.storage import locks
from jaxaudit.storage.places import Local


def is_prepared(name: str, directory: Path | None = None) -> bool:
    """Returns whether TFDS has the data set in its cache."""
    with _explaining(name), _without_warnings():
        return _builder(name, directory).is_prepared()


def load_tfds(name: str, directory: Path | None = None) -> Data | Corpus:
    """Loads a data set from TensorFlow Datasets, and downloads it if it is not cached.

    Args:
        name: its name in TFDS, such as "cifar10".
        directory: the cache. By default TFDS's own.

    Returns:
        For labelled data, the "train" split, with "test" or else "validation" as the test set.
        For unlabelled text, a `Corpus` of all splits.
    """
    with _explaining(name), _without_warnings():
        builder = _builder(name, directory)
        keys = builder.info.supervised_keys
        is_text = not keys and list(builder.info.features.keys()) == ["text"]
        if not is_text and [type(key) for key in keys or ()] != [str, str]:
            raise InputError(f"{name} names no input and label; save two of its features as .npz")
        for key in keys or ():
            _check_feature(name, key, builder.info.features[key])
        if not builder.is_prepared():
            _prepare(builder)
        builder = _builder(name, directory)  # The first knows nothing of another process's work.
        splits = [s for s in ("train", "validation", "test") if s in builder.info.splits]
        if "train" not in splits:
            raise InputError(f"{name} has no split named train; save the examples as .npz")

        def read(split: str, keys: Any) -> list[list[Any]]:
            records = list(builder.as_data_source(split))
            return [[record[key] for record in records] for key in keys]

        if is_text:
            texts = [b"\n".join(read(split, ["text"])[0]) for split in splits]
            return Corpus.from_text(b"".join(texts).decode())
        # Where a competition withholds the test labels, TFDS gives -1.
        tests = (read(split, keys) for split in reversed(splits[1:]))
        labelled = (pair for pair in tests if not all(_is_withheld(label) for label in pair[1]))
        return from_arrays(read("train", keys), next(labelled, None))


def _prepare(builder: Any) -> None:
    """Downloads under a lock, as TFDS fails all but the first of several processes that try."""
    root = str(builder.data_dir_root)
    lock: Any = contextlib.nullcontext()
    if "://" not in root:
        lock = locks.waiting_for(Local(Path(root, ".locks", f"{builder.name}.lock")))
    # TFDS has no setting for it, and its ten retries take three minutes without a network.
    with lock, mock.patch("tensorflow_datasets.core.download.downloader.MAX_RETRIES", 5):
        builder.download_and_prepare(file_format="array_record")


def _check_feature(name: str, key: str, feature: Any) -> None:
    """Refuses a feature that is not numbers of one shape, before anything is downloaded."""
    shape = feature.shape
    if (
        not isinstance(shape, tuple)
        or None in shape
        or np.dtype(feature.np_dtype).kind not in "biuf"
    ):
        raise InputError(
            f"the {key} of {name} is not numbers of one shape; "
            "resize or encode the examples and save them as .npz"
        )


def _is_withheld(label: Any) -> bool:
    return getattr(label, "ndim", 0) == 0 and label == -1


def _builder(name: str, directory: Path | None) -> Any:
    import tensorflow_datasets as tfds

    return tfds.builder(name, data_dir=directory and local_path(directory))


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """TFDS warns of what is usual here: a data set not yet prepared, and no OpenCV."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    log = logging.getLogger("absl")
    log.addFilter(is_error)
    try:
        yield
    finally:
        log.removeFilter(is_error)


@contextlib.contextmanager
def _explaining(name: str) -> Iterator[None]:
    import tensorflow_datasets as tfds

    try:
        yield
    except tfds.core.DatasetNotFoundError as error:
        raise InputError(f"TFDS has no data set {name!r}; correct the name") from error
    except ImportError as error:
        raise AuditError(
            f"TFDS cannot prepare {name} without {error.name or 'a module'}; "
            "install that (TensorFlow: pip install 'jaxaudit[tensorflow]') or give the data as .npz"
        ) from error
    except NotImplementedError as error:
        raise InputError(
            f"TFDS has prepared {name} as TFRecord files; set data.directory to a new folder"
        ) from error
    except (OSError, tfds.download.DownloadError) as error:
        if getattr(error, "errno", None) in (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT):
            raise AuditError(
                f"TFDS cannot store {name} ({error}); set data.directory to another folder"
            ) from error
        raise AuditError(
            f"TFDS cannot fetch {name} ({first_line(error)[:120]}); run once with a network and "
            "copy the TFDS folder here, or give the data as a file"
        ) from error
