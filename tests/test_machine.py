"""The free memory under made-up cgroups and Slurm jobs. Sizes are in MiB."""

import os
from unittest import mock

import numpy as np
import pytest

from jaxaudit import machine
from jaxaudit.storage import npz

HOST, OWN = 64_000, 300


@pytest.fixture
def free(monkeypatch, tmp_path):
    host = mock.Mock()
    host.virtual_memory().available, host.Process().memory_info().rss = HOST << 20, OWN << 20
    monkeypatch.setattr(machine, "psutil", host)
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    (tmp_path / "membership").write_text("5:cpu:/other\n4:blkio,memory:/job/step\n0::/job/step\n")
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def under(files, **slurm):
        for name, value in files.items():
            if isinstance(value, dict):
                value = "".join(f"{key} {size << 20}\n" for key, size in value.items())
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value << 20 if isinstance(value, int) else value}\n")
        for name, value in slurm.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        return machine.free_memory() / 2**20

    return under


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, HOST),
        ({"job/step/memory.max": "max"}, HOST),
        ({"memory/memory.limit_in_bytes": "9223372036854771712"}, HOST),
        ({"memory.max": 2000}, 2000 - OWN),
        ({"memory.max": 2000, "memory.high": 1000}, 1000 - OWN),
        ({"memory.max": 2000, "memory.current": 2100}, 0),
        ({"job/step/memory.max": 4000, "job/memory.max": 5000, "job/memory.current": 3000}, 2000),
        ({"other/memory.max": 1000, "memory/other/memory.limit_in_bytes": 1000}, HOST),
        (
            {
                "job/memory.max": 4000,
                "job/memory.current": 3900,
                "job/memory.stat": {"active_file": 900, "inactive_file": 2000, "shmem": 500},
            },
            3000,
        ),
        (
            {
                "memory/job/memory.limit_in_bytes": 4000,
                "memory/job/memory.usage_in_bytes": 3000,
                "memory/job/memory.stat": {"inactive_file": 1, "total_inactive_file": 2000},
            },
            3000,
        ),
        ({"memory/memory.stat": {"hierarchical_memory_limit": 1000}}, 1000 - OWN),
    ],
)
def test_the_tightest_cgroup_counts(free, files, expected):
    assert free(files) == expected


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"MEM_PER_NODE": 2000}, 2000 - OWN),
        ({"MEM_PER_NODE": 0}, HOST),
        ({"MEM_PER_CPU": 0, "CPUS_ON_NODE": 4}, HOST),
        ({"MEM_PER_CPU": 1000}, 1000 - OWN),
        ({"MEM_PER_CPU": 1000, "CPUS_ON_NODE": 4}, 4000 - OWN),
        ({"MEM_PER_CPU": 1000, "CPUS_PER_TASK": 2, "STEP_TASKS_PER_NODE": 3}, 2000 - OWN),
        ({"MEM_PER_GPU": 1000, "GPUS_ON_NODE": 2}, 2000 - OWN),
        ({"MEM_PER_NODE": 8000, "STEP_TASKS_PER_NODE": "4(x2),3"}, 2000 - OWN),
    ],
)
def test_a_slurm_task_has_its_share_of_the_job(free, job, expected):
    assert free({}, **job) == expected


def test_a_file_beyond_the_limit_is_not_read(free, tmp_path):
    np.savez(tmp_path / "data.npz", x=np.zeros(2**25, np.uint8))
    assert free({"memory.max": OWN + 1}) == 1
    with pytest.raises(MemoryError, match="GB are free"):
        npz.read(tmp_path / "data.npz")
