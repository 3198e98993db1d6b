"""A folder in a bucket, which has the same files as one on disk."""

import contextlib
import fnmatch
import io
import itertools
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

import numpy as np

from jaxaudit.errors import InputError
from jaxaudit.storage import npz
from jaxaudit.storage.places.client import Client
from jaxaudit.storage.places.interface import Place

# pathlib folds the two slashes into one.
_URL = re.compile(r"(\w+)://?([A-Za-z0-9][\w.-]*)(/[^?\x00-\x1f\x7f]*)?", re.ASCII)
_IN_MEMORY = 2**26  # Bytes. A larger transfer passes through a temporary file.
_PART, _MOST_PARTS = 2**23, 9_000
_AT_ONCE = 8


class _Copies:
    """Downloaded files, in one temporary file that has no name and so cannot be left behind."""

    def __init__(self) -> None:
        self._file, self._lock = _buffer(), threading.Lock()
        self._spans: dict[object, tuple[int, int]] = {}
        weakref.finalize(self, self._file.close)

    def __contains__(self, key: object) -> bool:
        return key in self._spans

    def __getitem__(self, key: object) -> bytes:
        start, size = self._spans[key]
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def __setitem__(self, key: object, content: bytes) -> None:
        with self._lock:
            self._spans[key] = self._file.seek(0, os.SEEK_END), self._file.write(content)


@dataclass(frozen=True)
class InBucket(Place):
    client: Client = field(repr=False)
    copies: _Copies = field(repr=False)
    key: str
    listed_as: object = field(default=None, compare=False)  # The version that `glob` saw.

    @classmethod
    def at(cls, url: str) -> Self:
        match = _URL.fullmatch(url.strip())
        parts = [part for part in ((match and match[3]) or "").split("/") if part]
        if not match or {".", ".."} & {*parts}:
            raise InputError(  # Without the URL, which may hold a key.
                "a bucket's URL has the form s3://BUCKET/FOLDER or gs://BUCKET/FOLDER, with no "
                "'..' and no query; credentials come from the environment"
            )
        key = "/".join(parts)
        return cls(Client(match[1], match[2], key), _Copies(), key)

    def __str__(self) -> str:
        return f"{self.client.url}/{self.key}".rstrip("/")

    def __fspath__(self) -> str:
        raise TypeError(f"{self} is no local path")

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}".strip("/"), listed_as=None)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.rpartition("/")[0], listed_as=None)

    def exists(self) -> bool:
        return self.is_plain() or bool(
            self.client.ask(lambda store: next(iter(store.list(self.key, chunk_size=1)), None))
        )

    def is_plain(self) -> bool:
        return bool(self.client.ask(lambda store: store.head(self.key)))

    def check_folder(self) -> None:
        """A folder is only a prefix of names, so nothing can be in its way."""

    def glob(self, pattern: str) -> list[Self]:
        parts = pattern.split("/")
        fixed = [*itertools.takewhile(lambda part: not re.search(r"[*?[]", part), parts[:-1])]
        below = (self / "/".join(fixed))._below()
        return [file for name, file in below.items() if _matches(name, parts[len(fixed) :])]

    def gather(self, pattern: str) -> list[Self]:
        """Downloads each version of a file once for the whole command, several at a time."""
        found = self.glob(pattern)
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            list(pool.map(InBucket._copy, found))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return found

    def has_only(self, names: Collection[str]) -> bool:
        return self._below().keys() <= {*names}

    def read(self) -> bytes | None:
        if self._version in self.copies:
            return self.copies[self._version]
        return self.client.ask(lambda store: bytes(store.get(self.key).bytes()))

    def arrays(self, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
        if self._version in self.copies:
            return npz.read(io.BytesIO(self.copies[self._version]), names)

        def download(store: Any) -> bool:
            file.seek(0)
            for piece in store.get(self.key).stream():
                file.write(piece)
            file.truncate()
            return True

        with _buffer() as file:
            if not self.client.ask(download):
                raise npz.Unreadable("it is absent")
            return npz.read(file, names)

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        def upload(store: Any) -> None:
            part = max(_PART, file.seek(0, os.SEEK_END) // _MOST_PARTS)
            file.seek(0)
            store.put(self.key, file, chunk_size=part, max_concurrency=_AT_ONCE)

        with _buffer() as file:  # So that the upload can start again after an outage.
            yield file
            self._change(upload)

    def write_all(self, contents: Mapping[str, bytes]) -> None:
        for name, content in reversed([*contents.items()]):
            with (self / name).writing() as file:
                file.write(content)

    def swap(self, old: bytes | None, new: bytes) -> None:
        """The server makes the write only if the object is still the version that was compared."""

        def attempt(store: Any) -> None:
            found, condition = None, "create"
            with contextlib.suppress(FileNotFoundError):
                answer = store.get(self.key)
                version: Any = {k: v for k in ("e_tag", "version") if (v := answer.meta[k])}
                found, condition = bytes(answer.bytes()), version
            if found == new:  # As when the answer to an earlier attempt was lost.
                return
            if found != old:
                raise self._overtaken()
            store.put(self.key, new, mode=condition)

        self._change(attempt)

    @contextlib.contextmanager
    def replacing_folder(self) -> Iterator[Self]:
        self.remove_folder()
        yield self

    def remove(self) -> None:
        self._ask_guards()
        self.client.ask(lambda store: store.delete(self.key))

    def remove_folder(self) -> None:
        for file in sorted(self._below().values(), key=lambda file: file.key.count("/")):
            file.remove()

    def remove_scratch(self, *folders: str) -> None:
        """An upload that was cut short leaves no object."""

    def remove_empty(self, *folders: str) -> None:
        """A bucket has no empty folders."""

    @property
    def _version(self) -> object:
        return self.key, self.listed_as

    def _copy(self) -> None:
        if self._version not in self.copies and (content := self.read()) is not None:
            self.copies[self._version] = content

    def _below(self) -> dict[str, Self]:
        """Every file under this folder, in the order of their relative paths."""
        listed = self.client.ask(lambda store: store.list(self.key).collect()) or []
        return {
            entry["path"].removeprefix(self.key).lstrip("/"): replace(
                self, key=entry["path"], listed_as=(entry["e_tag"], entry["last_modified"])
            )
            for entry in sorted(listed, key=lambda entry: entry["path"])
            if entry["path"] != self.key
        }

    def _change(self, request: Callable[[Any], object]) -> None:
        def attempt(store: Any) -> None:
            self._ask_guards()  # Each time, as a lease may have been lost during an outage.
            request(store)

        self.client.ask(attempt, must_exist=True)  # A write that meets a 404 has failed.


def _buffer() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY)


def _matches(name: str, patterns: list[str]) -> bool:
    parts = name.split("/")
    return len(parts) == len(patterns) and all(map(fnmatch.fnmatchcase, parts, patterns))
