"""One audit on disk."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from jaxaudit.errors import InputError
from jaxaudit.runs import Run
from jaxaudit.store import chunks, files, locks, manifest
from jaxaudit.store.chunks import Evidence
from jaxaudit.store.locks import Shard
from jaxaudit.store.manifest import Manifest
from jaxaudit.store.snapshots import CHECKPOINTS, TRAINED, list_checkpoints

_MANIFEST, _SPLIT, _REPORT, _SCORES = "manifest.json", "split.npz", "report.json", "scores"


@dataclass(frozen=True)
class Folder:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "Folder":
        """Opens an audit to read. Nothing is written, so the folder may be read-only."""
        return cls(path, manifest.read(path / _MANIFEST))

    @classmethod
    @contextlib.contextmanager
    def writing(
        cls, path: Path, request: Manifest, split: dict[str, np.ndarray], shard: Shard
    ) -> Iterator["Folder"]:
        """Starts the audit `request`, or goes on with it, as the only writer of `shard`."""
        for part in (path, *path.parents):
            if part.exists() and not part.is_dir():
                raise InputError(f"{part} is a file; give a folder for the audit")
        with contextlib.ExitStack() as held:
            with _manifest_lock(path):
                held.callback(locks.claim(path / "locks", shard).release)
                folder = cls(path, _updated(path, request))
                # Damage is better found before hours of training, and before anything changes.
                for method in folder.manifest.methods:
                    folder.stored_runs(method)
                folder._tidy(shard)  # Before any write, as leftovers may have filled the disk.
                folder._write_manifest(folder.manifest)
                if not (path / _SPLIT).exists():
                    with files.atomic(path / _SPLIT) as file:
                        np.savez(file, allow_pickle=False, **split)
            yield folder
            with _manifest_lock(path):
                folder._tidy(shard)
                held.close()  # Within the lock, so that one of two that end together is the last.

    @property
    def fingerprint(self) -> str:
        return files.fingerprint(self.manifest.identity.model_dump())

    def was_claimed(self, shard: Shard) -> bool:
        return locks.path_of(self.path / "locks", shard).exists()

    def stored_runs(self, method: str) -> set[Run]:
        return {run for chunk in chunks.read_all(*self._place(method)) for run in chunk.names()}

    def read(self, method: str, runs: Sequence[Run]) -> Evidence | None:
        """The method's evidence for all of `runs`, or None: dropping a run could bias a bound."""
        return chunks.select(list(chunks.read_all(*self._place(method))), runs)

    def write(self, method: str, evidence: Evidence) -> None:
        chunks.write(*self._place(method), evidence)

    def write_report(self, report: dict[str, Any]) -> None:
        """Saves the report, and records that the audit was read at this size and in this way."""
        with _manifest_lock(self.path):
            current = Folder.open(self.path).manifest
            read = {
                "looks": [*dict.fromkeys([*current.looks, self.manifest.runs])],
                "predictors": [*dict.fromkeys([*current.predictors, self.manifest.predictor])],
            }
            self._write_manifest(current.model_copy(update=read))
            files.write_json(self.path / _REPORT, report)

    def _tidy(self, shard: Shard) -> None:
        """Removes what killed writers left, if `shard` is the only live one.

        The caller holds the manifest's lock, which keeps other writers from starting.
        """
        if locks.held(self.path / "locks") - {locks.path_of(self.path / "locks", shard)}:
            return
        homes = (self.path.glob(f"{name}/*") for name in (_SCORES, CHECKPOINTS, TRAINED))
        for directory in itertools.chain([self.path], *homes):
            files.remove_scratch(directory)
        if (checkpoints := list_checkpoints(self.path)) and self._is_complete():
            for checkpoint in checkpoints:
                files.remove_folder(checkpoint)

    def _is_complete(self) -> bool:
        runs = set(self.manifest.runs.all())
        return all(runs <= self.stored_runs(method) for method in self.manifest.methods)

    def _write_manifest(self, contents: Manifest) -> None:
        files.write_json(self.path / _MANIFEST, contents.model_dump())

    def _place(self, method: str) -> tuple[Path, str]:
        """The directory of a method's chunks, and the mark that each must bear."""
        # A name is the user's text. The hash keeps apart names that a file system would confuse.
        name = f"{re.sub(r'[^A-Za-z0-9]+', '_', method)[:40]}-{files.fingerprint(method)[:8]}"
        owner = files.fingerprint(
            self.fingerprint, method, self.manifest.methods[method].identity()
        )
        return self.path / _SCORES / name, owner


def _manifest_lock(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path / "locks" / "manifest.lock")


def _updated(path: Path, request: Manifest) -> Manifest:
    if (path / _MANIFEST).exists():
        return manifest.merge(Folder.open(path).manifest, request, path)
    for name in (_SPLIT, _REPORT, _SCORES):
        if (path / name).exists():
            raise InputError(
                f"{path} has {name} but no {_MANIFEST}; restore the manifest or use another folder"
            )
    return request
