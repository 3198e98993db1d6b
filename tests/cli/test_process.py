import os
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


def test_what_native_code_prints_goes_to_standard_error(capfd):
    with process.stdout_to_stderr():
        os.write(1, b"noise")
    os.write(1, b"result")
    assert capfd.readouterr() == ("result", "noise")
