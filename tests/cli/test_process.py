import os
import time
from unittest import mock

import jax
import pytest

from jaxaudit import InputError
from jaxaudit.cli import process


@pytest.fixture
def initialize(monkeypatch):
    """Stands in for JAX's, so that nothing is detected and no socket is opened."""
    monkeypatch.setattr(jax.config, "update", mock.Mock())
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock())
    return jax.distributed.initialize


@pytest.mark.parametrize(
    ("detect", "flags", "method"),
    [
        (False, ("127.0.0.1:1", 2, 0), "deactivate"),
        (True, ("127.0.0.1:1", 2, 0), "deactivate"),
        (True, (None, None, None), None),
    ],
)
def test_hosts_are_detected_only_if_asked_for_and_needed(initialize, detect, flags, method):
    process.join_hosts(detect, *flags)
    assert initialize.call_args.args == flags
    assert initialize.call_args.kwargs["cluster_detection_method"] == method


@pytest.mark.parametrize(
    ("changes", "devices"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "2"}, []),
        ({"SLURM_NTASKS": "2", "JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ({"SLURM_GPUS_PER_TASK": "2"}, []),
        ({"CUDA_VISIBLE_DEVICES": "3"}, []),
    ],
)
def test_a_slurm_task_keeps_the_gpus_that_it_shares_with_no_other(initialize, changes, devices):
    job = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "0,1"}
    with mock.patch.dict(os.environ, job | changes):
        process.join_hosts(True, None, None, None)
    assert initialize.call_args.kwargs["local_device_ids"] == devices


@pytest.mark.parametrize(
    ("flags", "message"), [((None, 2, 0), "give all of"), (("127.0.0.1", 2, 0), "HOST:PORT")]
)
def test_incomplete_flags_are_refused(initialize, flags, message):
    with pytest.raises(InputError, match=message):
        process.join_hosts(False, *flags)
    initialize.assert_not_called()


@pytest.mark.parametrize(("home", "is_used"), [("folder", True), ("file", False)])
def test_the_compilation_cache_is_used_where_it_can_be_made(monkeypatch, tmp_path, home, is_used):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / home))
    values = {"jax_num_cpu_devices": 2, "jax_compilation_cache_dir": None}
    with mock.patch("jax.config", values=values) as config:
        process.configure_jax()
    expected = mock.call("jax_compilation_cache_dir", str(tmp_path / home / "jaxaudit"))
    assert config.update.mock_calls == [expected] * is_used


def test_the_cache_loses_its_oldest_programs_and_nothing_else(monkeypatch, tmp_path):
    def kept(limit):
        monkeypatch.setattr(process, "_CACHE_BYTES", limit)
        with mock.patch("jax.config", values=values):
            process.configure_jax()
        return {path.name for path in cache.iterdir()}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    values = {"jax_num_cpu_devices": 2, "jax_compilation_cache_dir": None}
    (cache := tmp_path / "jaxaudit").mkdir()
    for name, days in {"new-cache": 0, "older-cache": 2, "stale-cache": 40, "other": 40}.items():
        (cache / name).write_bytes(bytes(10))
        os.utime(cache / name, (time.time() - days * 86400,) * 2)
    assert kept(100) == {"new-cache", "older-cache", "other"}
    assert kept(15) == {"new-cache", "other"}


def test_what_native_code_prints_goes_to_standard_error(capfd):
    with process.stdout_to_stderr():
        os.write(1, b"noise")
    os.write(1, b"result")
    assert capfd.readouterr() == ("result", "noise")
