"""No file of the user's is replaced or removed, and no URL becomes a folder."""

import base64
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxaudit as ja
from jaxaudit.driver import execute_pools
from jaxaudit.report import figures
from jaxaudit.storage import files, locks
from jaxaudit.storage.places import locate
from jaxaudit.store import Shard, outputs, snapshots
from jaxaudit.store.manifest import PoolsManifest
from tests import conftest, made_up, tiny

FIRST = {"report.html": b"page", "figures/roc.svg": b"roc", "figures/steps.svg": b"steps"}
SECOND = {"report.html": b"page 2", "figures/roc.svg": b"roc 2", "figures/steps.svg": None}
CHALLENGE = {"pool": ja.Pool(4), "runs": ja.Runs(4, 2)}


def held(folder):
    found = tiny.stored(folder).items()
    return {str(p.relative_to(folder)): data for p, (data, _) in found if p.suffix != ".sha256"}


def put(folder, contents):
    files.replace_all(folder, contents)


def assert_refused(folder, name, call):
    before = tiny.stored(folder)
    with pytest.raises(ja.InputError, match=f"{name} (would be replaced|is a)"):
        call()
    assert tiny.stored(folder) == before


def test_saving_again_replaces_our_files_and_removes_the_stale_ones(tmp_path):
    mine = {"figures/sweep.svg": b"mine", "notes.txt": b"mine"}
    put(tmp_path, mine)
    outputs.save(tmp_path, "power", {"power.html": b"power"})
    outputs.save(tmp_path, "report", FIRST)
    outputs.save(tmp_path, "report", SECOND | {"figures/sweep.svg": None})
    ours = {"report.html": b"page 2", "figures/roc.svg": b"roc 2", "power.html": b"power"}
    assert held(tmp_path) == mine | ours


@pytest.mark.parametrize("is_edit", [False, True])
@pytest.mark.parametrize("name", ["report.html", "figures/roc.svg", "report.sha256"])
def test_a_file_of_the_users_stops_the_save(tmp_path, name, is_edit):
    if is_edit:
        outputs.save(tmp_path, "report", FIRST)
    put(tmp_path, {name: b"mine"})
    assert_refused(tmp_path, name, lambda: outputs.save(tmp_path, "report", SECOND))


def test_a_stale_figure_that_was_edited_stays(tmp_path):
    outputs.save(tmp_path, "report", FIRST)
    put(tmp_path, {"figures/steps.svg": b"edited"})
    outputs.save(tmp_path, "report", SECOND)
    assert held(tmp_path)["figures/steps.svg"] == b"edited"


@pytest.mark.parametrize(
    ("name", "target"), [("report.html", "mine"), ("report.html", "absent"), ("figures", "absent")]
)
def test_a_link_is_not_replaced(tmp_path, name, target):
    put(tmp_path, {"mine": FIRST["report.html"]})
    (tmp_path / name).symlink_to(target)
    assert_refused(tmp_path, name, lambda: outputs.save(tmp_path, "report", FIRST))
    assert (tmp_path / name).is_symlink()


def test_a_record_cannot_name_a_file_outside_its_folder(tmp_path):
    outputs.save(tmp_path / "out", "report", {"mine": b"mine"})
    record = tmp_path / "out/report.sha256"
    record.write_text(record.read_text().replace("  mine", "  ../mine"))
    put(tmp_path, {"mine": b"mine"})
    outputs.save(tmp_path / "out", "report", FIRST)
    assert (tmp_path / "mine").exists()


def test_a_save_that_is_killed_at_any_moment_leaves_only_files_known_as_ours(tmp_path, monkeypatch):
    out, numbers, replace = tmp_path / "out", itertools.count(), os.replace

    def copying_first(*arguments):
        state = tmp_path / f"state-{next(numbers)}"
        shutil.copytree(out, state, ignore=shutil.ignore_patterns(".*"))
        replace(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying_first)
        outputs.save(out, "report", FIRST)
        outputs.save(out, "report", SECOND)
    assert next(numbers) == 8
    for state in tmp_path.glob("state-*"):
        outputs.save(state, "report", {"report.html": b"third"})
        assert held(state) == {"report.html": b"third"}


def unrecorded_report():
    """The form in which version 0.1.0 wrote one."""
    values = {"results": [{"method": "a", "epsilon": 1.5}], "confidence": 0.95, "unfinished": []}
    page = (
        "<!doctype html>\n<title>A leak · jaxaudit</title>\n"
        f'<img src="data:image/svg+xml;base64,{base64.b64encode(b"<svg/>").decode()}">'
        "</main>\n</body>\n</html>"
    )
    return {
        "report.json": files.as_json(values),
        "report.csv": '"method","step","epsilon"\n"a","",1.5\n'.encode("utf-8-sig"),
        "report.html": page.encode(),
        "figures/roc.svg": b"<svg/>",
    }


def test_a_report_from_before_the_record_is_ours(tmp_path):
    put(tmp_path, unrecorded_report() | {"figures/steps.svg": b"mine"})
    outputs.save(tmp_path, "report", {"report.html": b"new"})
    assert held(tmp_path) == {"report.html": b"new", "figures/steps.svg": b"mine"}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("report.json", b"results", b"mine"),
        ("report.csv", b"1.5", b"1.4"),
        ("report.csv", b"step", b"notes"),
        ("report.html", b"</html>", b"</html>notes"),
        ("figures/roc.svg", b"/>", b" />"),
    ],
)
def test_an_edit_to_such_a_report_is_noticed(tmp_path, name, old, new):
    report = unrecorded_report()
    put(tmp_path, report | {name: report[name].replace(old, new)})
    assert_refused(tmp_path, name, lambda: outputs.save(tmp_path, "report", {name: b"new"}))


def test_an_audit_checks_every_file_that_its_report_may_write(reference, monkeypatch):
    monkeypatch.setattr(figures, "draw", conftest.DRAW)
    assert ja.load_report(reference).files().keys() <= set(outputs.REPORT_FILES)


@pytest.mark.parametrize("name", ["report.csv", "figures/roc.svg", "trained"])
def test_an_audit_is_refused_before_it_trains(folder, segments, name):
    shutil.rmtree(folder / "scores")
    put(folder, {name: b"mine"})
    assert_refused(folder, name, lambda: tiny.audit(folder))
    assert not segments.epochs


def test_every_pool_is_checked_before_the_first_trains(tmp_path):
    put(tmp_path, {"b/report.csv": b"mine"})
    with pytest.raises(ja.InputError, match=r"b has report\.csv"):
        execute_pools(PoolsManifest(pools=("a", "b"), confidence=0.95), tmp_path, pytest.fail)
    assert held(tmp_path) == {"b/report.csv": b"mine"}


def test_a_checkpoint_with_a_file_of_the_users_is_kept(tmp_path):
    runs, saved = ja.Runs(4, 1).all()[:2], snapshots.Snapshots(tmp_path, "0" * 16)
    saved.save(runs, 1, [np.arange(2)], keep=False)
    (checkpoint,) = tmp_path.glob("checkpoints/*/*")
    put(checkpoint, {"arrays/notes.txt": b"mine"})
    put(checkpoint.parent, {"step-1/index.json": b"mine"})
    before = held(tmp_path)
    saved.save(runs, 1, [np.arange(2)], keep=False)
    saved.discard(runs)
    snapshots.tidy(locate(tmp_path), lambda: True)
    assert held(tmp_path) == before


def test_a_lock_is_not_taken_on_a_file_of_the_users(tmp_path):
    put(tmp_path, {"shard-notes.lock": b"mine", "shard-0-of-1.lock": b"mine"})
    with pytest.raises(ja.InputError, match=r"shard-0-of-1\.lock would be replaced"):
        locks.claim(locate(tmp_path), Shard())
    assert [path.read_bytes() for path in tmp_path.glob("shard-*")] == [b"mine"] * 2


@pytest.mark.parametrize("is_edit", [False, True])
@pytest.mark.parametrize("name", ["runs.jsonl", "challenge.json"])
def test_a_challenge_replaces_no_file_of_the_users(tmp_path, name, is_edit):
    if is_edit:
        ja.write_challenge(40, out=tmp_path, **CHALLENGE)
    with (tmp_path / name).open("a") as file:
        file.write("mine")
    assert_refused(tmp_path, name, lambda: ja.write_challenge(40, out=tmp_path, **CHALLENGE))


def test_a_challenge_that_was_cut_short_is_completed(tmp_path):
    ja.write_challenge(40, out=tmp_path, **CHALLENGE)
    whole = held(tmp_path)
    put(tmp_path, {"runs.jsonl": whole["runs.jsonl"][:70]})
    ja.write_challenge(40, out=tmp_path, **CHALLENGE)
    assert held(tmp_path) == whole


@pytest.mark.parametrize(
    "command",
    [
        "run digits --out az://bucket/audit",
        "minority minority-small --set data.path=records.txt --out https://name:token@host.invalid",
        "report AUDIT --out hf://datasets/a/b",
        "challenge --examples 100 --out s3://bucket",
        "run s3://bucket/recipe.yaml",
        "run digits --set data.kind=npz --set data.path=gs://bucket/data.npz",
        "report az://bucket/audit",
        "power simplecache::s3://bucket/audit",
        "analyze https://name:token@host.invalid/scores.csv --calibration-runs 4",
        "analyze scores.csv --challenge gs://bucket",
    ],
)
def test_a_command_refuses_a_url_that_it_cannot_use(jaxaudit, reference, tmp_path, command):
    status, _, error = jaxaudit(*(reference if w == "AUDIT" else w for w in command.split()))
    assert (status, "is a URL" in error, "token" in error) == (2, True, False)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "write",
    [
        lambda out: outputs.save(out, "report", FIRST),
        lambda out: ja.write_challenge(40, out=out, **CHALLENGE),
        lambda out: ja.analyze(made_up.leaky(), calibration_runs=24, out=out),
    ],
)
def test_a_function_refuses_a_url_and_expands_a_tilde(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for url in ("az://bucket/out", Path("az://bucket/out")):
        with pytest.raises(ja.InputError, match="is a URL"):
            write(url)
    write("~/out")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert any((tmp_path / "home/out").iterdir())
