from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests import letters, made_up
from tests.stress import trouble


@dataclass
class Job:
    arguments: tuple
    whole: Path  # Its folder, where it met no trouble.


@pytest.fixture(scope="session")
def scores(tmp_path_factory):
    path = tmp_path_factory.mktemp("scores") / "scores.npz"
    np.savez(path, **dict(zip(["scores", "signs"], made_up.leaky(), strict=True)))
    return "analyze", path, "--calibration-runs", 24


@pytest.fixture(scope="session")
def job(request, recipe, scores, tmp_path_factory):
    """The command that the test's parameter names, saving checkpoints as often as it can."""
    home, eager = tmp_path_factory.mktemp("job"), ("--set", "compute.checkpoint_seconds=0")
    arguments = {
        "run": ("run", recipe, *eager, "--set", "controls=true"),
        "minority": ("minority", letters.write(home), *eager, "--set", "training.epochs=3"),
        "analyze": scores,
    }[request.param]
    warming = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    status, _, err = trouble.run(*arguments, "--out", home / "whole", env=warming)
    assert (status, err) == (0, "")
    return Job(arguments, home / "whole")
