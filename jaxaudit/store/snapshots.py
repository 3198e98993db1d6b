"""Replicas' weights on disk, through Orbax: checkpoints, and trained replicas that are kept."""

import contextlib
import json
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxaudit.errors import InputError, first_line
from jaxaudit.runs import Run
from jaxaudit.store import files

CHECKPOINTS, TRAINED = "checkpoints", "trained"
_INDEX = "index.json"


@dataclass(frozen=True)
class _Saved:
    path: Path
    done: int
    runs: tuple[Run, ...]
    checksum: int
    kept: bool


class Snapshots:
    """The saved states of one computation, found by run so that chunks may change between jobs."""

    def __init__(self, folder: Path, key: str):
        self._homes = {False: folder / CHECKPOINTS / key, True: folder / TRAINED / key}
        self._checkpoints: list[_Saved] = []
        self._best: dict[Run, _Saved] = {}
        for kept, home in self._homes.items():
            for index in sorted(home.glob(f"[!.]*/{_INDEX}")):
                with contextlib.suppress(FileNotFoundError):  # Another shard has just removed it.
                    self._add(_read_index(index, kept))

    def position(self, run: Run) -> int | None:
        """The iterations of `run` that are saved, if any."""
        return self._best[run].done if run in self._best else None

    def are_kept(self, runs: Sequence[Run]) -> bool:
        return all(run in self._best and self._best[run].kept for run in runs)

    def load(self, runs: Sequence[Run]) -> list[np.ndarray]:
        """The arrays [runs, ...] of runs that all have one position."""
        arrays = {saved: _restore(saved) for saved in {self._best[run] for run in runs}}
        rows = [
            [array[self._best[run].runs.index(run)] for array in arrays[self._best[run]]]
            for run in runs
        ]
        return [np.stack(column) for column in zip(*rows, strict=True)]

    def save(self, runs: Sequence[Run], done: int, state: Sequence[Any], *, keep: bool) -> None:
        """Stores the first len(runs) rows of `state`, then drops checkpoints that it outdates."""
        from jaxaudit.store import weights  # Orbax is slow to import, and a short audit needs none.

        arrays = [np.asarray(array)[: len(runs)] for array in state]
        path = self._homes[keep] / f"{runs[0]}-{files.fingerprint(runs, done)}"
        saved = _Saved(path, done, tuple(runs), _checksum(arrays), keep)
        scratch = files.scratch_name(path)
        weights.save(scratch / "arrays", arrays)
        files.write_json(scratch / _INDEX, {"done": done, "runs": runs, "crc32": saved.checksum})
        files.remove_folder(path)
        scratch.rename(path)
        self._add(saved)
        self.discard(())

    def discard(self, finished: Collection[Run]) -> None:
        """Removes each checkpoint whose runs are all finished or saved further on."""
        for run in finished:
            self._best.pop(run, None)
        for saved in list(self._checkpoints):
            if all(self._best.get(run) is not saved for run in saved.runs):
                self._checkpoints.remove(saved)
                files.remove_folder(saved.path)

    def _add(self, saved: _Saved) -> None:
        if not saved.kept:
            self._checkpoints = [old for old in self._checkpoints if old.path != saved.path]
            self._checkpoints.append(saved)
        for run in saved.runs:
            if run not in self._best or saved.done >= self._best[run].done:
                self._best[run] = saved


def list_checkpoints(folder: Path) -> list[Path]:
    """Those of every computation. The names are matched in full: a user's may lie beside them."""
    pattern = f"{CHECKPOINTS}/{'[0-9a-f]' * 16}/[!.]*/{_INDEX}"
    return [index.parent for index in folder.glob(pattern)]


def _checksum(arrays: Sequence[np.ndarray]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def _read_index(index: Path, kept: bool) -> _Saved:
    try:
        entry = json.loads(index.read_bytes())
        runs = tuple(Run(*run) for run in entry["runs"])
        return _Saved(index.parent, entry["done"], runs, entry["crc32"], kept)
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(index.parent, error) from error


def _restore(saved: _Saved) -> list[np.ndarray]:
    from jaxaudit.store import weights

    try:
        arrays = weights.restore(saved.path / "arrays")
        if _checksum(arrays) != saved.checksum:
            raise ValueError("wrong checksum")
    except MemoryError:
        raise
    except Exception as error:  # Orbax, NumPy and zipfile each have their own.
        raise _damaged(saved.path, error) from error
    return arrays


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(
        f"the saved replicas in {path} are damaged ({first_line(error)[:200]}); "
        "delete that folder and run the audit again to recompute them"
    )
