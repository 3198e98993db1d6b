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


@pytest.mark.parametrize(
    ("array", "job"),
    [({}, "7"), ({"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3", "SHARDS": "4"}, "7_3")],
)
@pytest.mark.parametrize("is_late", [False, True])
def test_only_a_job_near_its_time_limit_requeues_itself(tmp_path, array, job, is_late):
    warning = "sleep 0.1; kill -USR1 $PPID; sleep 0.1" * is_late
    for name, body in {"srun": f"{warning}\nexit 3", "scontrol": 'echo "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", **array}
    done = subprocess.run([SCRIPT, "digits", "out"], env=env, text=True, capture_output=True)
    assert (done.returncode, done.stdout) == (3, f"requeue {job}\n" * is_late)
