import os
import socket
import time
from unittest import mock

import jax
import pytest
from jax._src.clusters import ClusterEnv

from jaxaudit import InputError
from jaxaudit.cli import process

OWN = {"127.0.0.1", "127.0.1.1", "::1", "192.0.2.1"}
NAMES = {"node0": "192.0.2.1", "debian": "127.0.1.1", "localhost": "127.0.0.1"}


@pytest.fixture
def detect(monkeypatch):
    def fill_in(*given):
        found = ("node0:7", 2, 0)
        return *(b if a is None else a for a, b in zip(given, found, strict=False)), [0]

    stand_in = mock.create_autospec(
        ClusterEnv.auto_detect_unset_distributed_params, side_effect=fill_in
    )
    monkeypatch.setattr(ClusterEnv, "auto_detect_unset_distributed_params", stand_in)
    return stand_in


@pytest.fixture
def initialize(monkeypatch, detect):
    """Stands in for JAX's and for the network, so that nothing is asked and no socket is opened."""

    def bind(address):
        if address[0] not in OWN:
            raise OSError("cannot assign requested address")

    network = mock.MagicMock(SOCK_STREAM=socket.SOCK_STREAM)
    network.getaddrinfo = lambda host, port, type: [(0, type, 0, "", (NAMES.get(host, host), port))]
    network.socket().__enter__().bind = bind
    monkeypatch.setattr(process, "socket", network)
    for name in ("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(jax.config, "update", mock.Mock())
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock())
    return jax.distributed.initialize


@pytest.mark.parametrize("is_asked", [False, True])
def test_no_host_is_detected_if_all_flags_are_given(initialize, detect, is_asked):
    process.join_hosts(is_asked, "127.0.0.1:1", 2, 0)
    assert initialize.call_args.args == ("127.0.0.1:1", 2, 0)
    assert initialize.call_args.kwargs["cluster_detection_method"] == "deactivate"
    detect.assert_not_called()


@pytest.mark.parametrize(
    ("flags", "variables", "address"),
    [
        (("127.0.0.1:1", 2, 0), {}, "127.0.0.1:1"),
        (("[::1]:1", 2, 0), {}, "[::1]:1"),
        (("localhost:1", 2, 0), {}, "localhost:1"),
        (("192.0.2.9:1", 2, 1), {}, "192.0.2.9:1"),
        ((None, None, None), {}, "node0:7"),
        (("192.0.2.1:1", None, None), {}, "192.0.2.1:1"),
        ((None, None, None), {"JAX_COORDINATOR_ADDRESS": "node0:3"}, "node0:3"),
        (("192.0.2.9:1", 2, 0), {"JAX_COORDINATOR_BIND_ADDRESS": "192.0.2.1:2"}, "192.0.2.1:2"),
        (("node0:1", 2, 0), {"JAX_COORDINATOR_BIND_ADDRESS": ""}, "node0:1"),
    ],
)
def test_the_coordinator_listens_where_it_was_named(initialize, caplog, flags, variables, address):
    with mock.patch.dict(os.environ, variables):
        process.join_hosts(True, *flags)
    assert initialize.call_args.kwargs["coordinator_bind_address"] == address
    assert not caplog.records


def test_a_name_that_only_this_host_can_reach_is_not_widened(initialize, caplog):
    process.join_hosts(False, "debian:1", 2, 0)
    assert initialize.call_args.kwargs["coordinator_bind_address"] == "debian:1"
    assert "debian is 127.0.1.1 here" in caplog.text


@pytest.mark.parametrize("outcome", [[(None,) * 4], TypeError("another signature")])
def test_without_a_detected_address_nothing_listens(initialize, detect, outcome):
    detect.side_effect = outcome
    with pytest.raises(InputError, match="cannot join the other hosts"):
        process.join_hosts(True, None, None, None)
    initialize.assert_not_called()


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
    ("flags", "message"),
    [
        ((None, 2, 0), "give all of"),
        (("127.0.0.1", 2, 0), "HOST:PORT"),
        (("::1:1", 2, 0), "IPV6"),
        (("node0:65536", 2, 0), "HOST:PORT"),
        (("192.0.2.9:1", 2, 0), "cannot listen on 192.0.2.9"),
    ],
)
def test_faulty_flags_are_refused(initialize, flags, message):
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
    no_autotuning = mock.call("jax_persistent_cache_enable_xla_caches", "none")
    assert config.update.mock_calls == [no_autotuning] + [expected] * is_used


@pytest.mark.parametrize(
    ("given", "expected"), [({}, "0.92"), ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, None)]
)
def test_the_command_takes_most_of_a_gpu_unless_told_otherwise(monkeypatch, given, expected):
    monkeypatch.setattr(process.os, "environ", dict(given))
    process.configure_jax()
    assert process.os.environ.get("XLA_CLIENT_MEM_FRACTION") == expected


def test_the_cache_loses_its_oldest_programs_and_nothing_else(monkeypatch, tmp_path):
    def kept(limit):
        monkeypatch.setattr(process, "_CACHE_BYTES", limit)
        with mock.patch("jax.config", values=values):
            process.configure_jax()
        return {path.name for path in cache.iterdir()}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    values = {"jax_num_cpu_devices": 2, "jax_compilation_cache_dir": None}
    (cache := tmp_path / "jaxaudit").mkdir()
    new, older, stale = (f"jit_f-{digit * 64}-cache" for digit in "012")
    for name, days in {new: 0, older: 2, stale: 40, "my-cache": 40}.items():
        (cache / name).write_bytes(bytes(10))
        os.utime(cache / name, (time.time() - days * 86400,) * 2)
    assert kept(100) == {new, older, "my-cache"}
    assert kept(15) == {new, "my-cache"}


def test_what_native_code_prints_goes_to_standard_error(capfd):
    with process.stdout_to_stderr():
        os.write(1, b"noise")
    os.write(1, b"result")
    assert capfd.readouterr() == ("result", "noise")
