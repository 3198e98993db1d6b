"""A full disk, a read-only folder, a power cut, and output that goes nowhere."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxaudit import Runs
from jaxaudit.storage import files, locks
from jaxaudit.storage.places import locate
from jaxaudit.store.snapshots import Snapshots
from tests import tiny
from tests.stress import trouble
from tests.stress.trouble import assert_one_line

FULL = Path("/dev/full")


@pytest.mark.long
def test_a_full_disk_names_the_file_and_leaves_the_last_report_whole(scores, jaxaudit, tmp_path):
    command = *scores, "--out", tmp_path
    assert jaxaudit(*command)[0] == 0
    before = tiny.stored(tmp_path, "report.*")
    first = "import matplotlib.font_manager\n" + trouble.limit("FSIZE", 20_000)  # It has a cache.
    outcome = trouble.run(*command, "--claim", 1, first=first)
    assert_one_line(outcome, 3, r"File too large: '.*/report\.html'; once that is mended")
    assert tiny.stored(tmp_path, "report.*") == before
    assert not list(tmp_path.rglob(".*"))


def test_a_checkpoint_that_does_not_fit_frees_its_space_and_spares_the_last(tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    runs = Runs(4, 1).all()
    Snapshots(tmp_path, "key").save(runs, 1, [np.arange(5)], keep=False)
    before = tiny.stored(tmp_path)
    monkeypatch.setattr(files, "replace_all", fail)
    with pytest.raises(OSError, match=r"No space.*checkpoints/key/calibration"):
        Snapshots(tmp_path, "key").save(runs, 2, [np.arange(5)], keep=False)
    assert tiny.stored(tmp_path) == before


def test_a_file_and_each_new_name_on_its_path_are_synced(tmp_path, monkeypatch):
    path, synced = tmp_path / "a/b/file", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    locate(path).write(b"{}")
    order = [(tmp_path, False), (tmp_path / "a", False), (path, False), (path.parent, True)]
    assert synced == [(place.stat().st_ino, is_named) for place, is_named in order]


def test_a_long_wait_for_a_lock_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 0.01)
    holder, told = locks.claim(locate(tmp_path), locks.Shard()), []
    monkeypatch.setattr(locks._log, "warning", lambda *a: (told.append(a[1]), holder.release()))
    with locks.waiting_for(path := locate(tmp_path / "shard-0-of-1.lock")):
        assert told == [path]


@pytest.mark.skipif(not FULL.exists(), reason="needs /dev/full")
@pytest.mark.long
def test_lost_output_never_reads_as_a_refuted_claim(reference):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed, FULL.open("w") as full:
        assert_one_line(trouble.run("report", reference, stdout=closed), 3, "Broken pipe")
        assert trouble.run("run", "--sed", stderr=full)[0] == 2


def test_a_users_exit_never_reads_as_a_refuted_claim(jaxaudit, monkeypatch):
    monkeypatch.setattr("jaxaudit.driver.load_report", lambda folder, **options: sys.exit(1))
    assert_one_line(jaxaudit("report", "."), 3, "exited early")


def test_a_report_is_not_saved_over_a_file(jaxaudit, reference, tmp_path):
    (tmp_path / "file").touch()
    assert_one_line(jaxaudit("report", reference, "--out", "file"), 2, "is a file")


@pytest.mark.long
@pytest.mark.parametrize("job", ["run", "minority", "analyze"], indirect=True)
def test_ever_larger_files_failing_lose_nothing(job, tmp_path):
    command = *job.arguments, "--out", tmp_path
    manifest = (job.whole / "manifest.json").stat().st_size
    for size in (100, manifest + 100, 20_000):
        before = trouble.chunks(tmp_path)
        outcome = trouble.run(*command, first=trouble.limit("FSIZE", size))
        assert_one_line(outcome, 3, f"File too large: '{tmp_path}/[a-z]")
        assert trouble.chunks(tmp_path).items() >= before.items()
    assert trouble.run(*command)[::2] == (0, "")
    trouble.assert_unbroken(tmp_path, job.whole)


@pytest.fixture
def disk(tmp_path):
    """Sets the options of a real small file system at `tmp_path`."""

    def mount(options):
        command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path]
        return subprocess.run(command, capture_output=True).returncode

    if not shutil.which("mount") or mount("size=4k"):
        pytest.skip("cannot mount a tmpfs")
    yield lambda options: mount(f"remount,{options}")
    subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.long
@pytest.mark.parametrize("job", ["run"], indirect=True)
def test_a_real_disk_that_fills_with_the_compilation_cache_on_it(job, disk, tmp_path):
    out = tmp_path / "out"
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for size, env in [("24k", cache), ("48k", {}), ("100k", {})]:
        disk(f"size={size}")
        before, outcome = trouble.chunks(out), trouble.run(*job.arguments, "--out", out, env=env)
        assert_one_line(outcome, 3, f"No space left on device: '{out}/[a-z]")
        assert trouble.chunks(out).items() >= before.items()
    disk("size=50m")
    assert trouble.run(*job.arguments, "--out", out, env=cache)[::2] == (0, "")
    trouble.assert_unbroken(out, job.whole)
    disk("ro")
    assert_one_line(trouble.run(*job.arguments, "--out", out), 3, "Read-only file system")
    assert trouble.run("report", out)[::2] == (0, "")


@pytest.mark.long
@pytest.mark.parametrize("job", ["run", "minority", "analyze"], indirect=True)
def test_a_read_only_folder_is_reported_and_not_written(job, tmp_path):
    # Root overrides permissions unless it gives that up.
    prefix = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    if prefix and (not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode):
        pytest.skip("cannot give up root's override")
    out = shutil.copytree(job.whole, tmp_path / "out")
    before = tiny.stored(out)
    subprocess.run(["chmod", "-R", "a-w", out], check=True)
    for command in [(*job.arguments, "--out", out), ("report", out, "--out", out)]:
        assert_one_line(trouble.run(*command, prefix=prefix), 3, f"Permission denied: '{out}/[a-z]")
    saved = (out / "report.json").read_text()
    assert trouble.run("report", out, "--json", prefix=prefix) == (0, saved, "")
    assert tiny.stored(out) == before
