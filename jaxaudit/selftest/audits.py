"""A small real audit in other processes: once whole, and once killed and resumed.

They must end before this process starts JAX, as one process takes a whole accelerator.
"""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxaudit.errors import AuditError
from jaxaudit.store import Folder

CONTROLS = ("none", "retrain")
_SECONDS = 240
# Mislabelled digits leak so clearly that a few short runs show it.
_SETTINGS = [
    "methods={}",
    "pool.batches=200",
    "runs={calibration: 16, evaluation: 16}",
    "confidence=0.999",
    "compute={chunk: 8, checkpoint_seconds: 0}",
]


@dataclass(frozen=True)
class Interruption:
    """What became of an audit that was killed.

    Attributes:
        stored: the chunks of runs that were stored at the kill.
        kept: how many of those the second process left as they were.
        total: the chunks of the whole audit.
        difference: its scores against those of an unbroken audit, as a share of their spread.
    """

    stored: int
    kept: int
    total: int
    difference: float


def run_whole(out: Path) -> None:
    """Runs the audit to its end, in the folder `out`."""
    with _start(out) as process:
        try:
            status = process.wait(_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise AuditError(f"a small audit did not end in {_SECONDS} seconds") from error
        finally:
            process.kill()
    if status:
        *_, last = "", *_log(out).read_text(errors="replace").strip().splitlines()
        raise AuditError(f"a small audit failed with status {status}: {last}")


def interrupt(out: Path, unbroken: Path) -> Interruption:
    """Kills the audit once it has stored its first runs, and then runs it to its end."""
    with _start(out) as process:
        try:
            deadline = time.monotonic() + _SECONDS
            while not _chunks(out) and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.002)
        finally:
            process.kill()
    before = _chunks(out)
    run_whole(out)
    after, (found, expected) = _chunks(out), map(_scores, (out, unbroken))
    difference = np.abs(found - expected).mean() / expected.std()
    return Interruption(len(before), len(before & after), len(after), float(difference))


def _start(out: Path) -> subprocess.Popen[bytes]:
    settings = [word for setting in _SETTINGS for word in ("--set", setting)]
    command = [sys.executable, "-P", "-m", "jaxaudit", "run", "digits-canaries", "--out", str(out)]
    with _log(out).open("wb") as log:
        return subprocess.Popen([*command, *settings], stdout=subprocess.DEVNULL, stderr=log)


def _log(out: Path) -> Path:
    return out.with_suffix(".log")


def _chunks(out: Path) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in out.glob("scores/*/[!.]*.npz")}


def _scores(out: Path) -> np.ndarray:
    folder: Any = Folder.open(out)
    return np.array([folder.read(name, folder.manifest.runs.all()).scores for name in CONTROLS])
