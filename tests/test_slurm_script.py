"""The script against a stand-in for srun, which prints its arguments and runs nothing."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/audit.slurm"


@pytest.mark.parametrize(
    ("slurm", "added"),
    [
        ({}, []),
        ({"SLURM_ARRAY_TASK_ID": "0", "SLURM_ARRAY_TASK_COUNT": "8"}, ["--shard", "0/8"]),
        (
            {"SLURM_ARRAY_TASK_ID": "5", "SLURM_ARRAY_TASK_COUNT": "1", "SHARDS": "8"},
            ["--shard", "5/8"],
        ),
        ({"SLURM_NTASKS": "4"}, ["--distributed"]),
        ({"SLURM_JOB_NUM_NODES": "4"}, ["--distributed"]),
    ],
)
def test_the_job_decides_the_flags(tmp_path, slurm, added):
    (tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **slurm}
    out = subprocess.check_output([SCRIPT, "digits", "my audit", "--json"], env=env, text=True)
    expected = [".venv/bin/jaxaudit", "run", "digits", "--out", "my audit", "--json", *added]
    assert out.splitlines()[2:] == expected
