"""Files that were cut short or changed after they were written, as by a broken copy."""

import json
import shutil
import signal

import numpy as np
import pytest

import jaxaudit as ja
from jaxaudit.store.snapshots import Snapshots
from tests import tiny
from tests.stress import trouble
from tests.stress.trouble import assert_one_line


@pytest.mark.parametrize("pattern", ["manifest.json", "split.npz", "scores/*/evaluation*"])
def test_a_file_cut_anywhere_is_named(jaxaudit, folder, pattern):
    (path,) = folder.glob(pattern)
    sound = path.read_bytes().rstrip()
    for length in np.linspace(0, len(sound) - 1, 5, dtype=int):
        path.write_bytes(sound[:length])
        assert_one_line(jaxaudit("report", folder), 2, f"{path.name} is damaged")


def test_a_manifest_too_deep_to_parse_is_named(jaxaudit, folder):
    (folder / "manifest.json").write_text("[" * 100_000)
    assert_one_line(jaxaudit("report", folder), 2, "manifest.json is damaged")


def test_a_damaged_split_is_written_anew(folder, reference):
    (folder / "split.npz").write_bytes(b"PK")
    assert tiny.audit(folder) == ja.load_report(reference)


@pytest.mark.parametrize("change", [{"done": 3}, {"runs": [[0, n] for n in (1, 0, 2, 3)]}])
def test_a_checkpoint_is_not_resumed_at_another_step_or_for_other_runs(tmp_path, change):
    Snapshots(tmp_path, "key").save(ja.Runs(4, 1).all()[:4], 2, [np.arange(4)], keep=False)
    (index,) = tmp_path.rglob("index.json")
    index.write_text(json.dumps(json.loads(index.read_text()) | change))
    with pytest.raises(ja.InputError, match="are damaged"):
        Snapshots(tmp_path, "key")


@pytest.mark.long
@pytest.mark.parametrize("job", ["run", "minority"], indirect=True)
def test_doing_as_told_about_a_cut_checkpoint_gives_the_unbroken_audit(job, tmp_path):
    command = *job.arguments, "--out", tmp_path
    first = trouble.signal_at("SIGKILL", ["os.rename"], "arrays.npz", 2)
    assert trouble.run(*command, first=first)[0] == -signal.SIGKILL
    (arrays,) = tmp_path.glob("checkpoints/*/[!.]*/arrays/arrays.npz")
    arrays.write_bytes(arrays.read_bytes()[:-200])
    assert_one_line(trouble.run(*command), 2, f"{arrays.parents[1]} are damaged.*delete that")
    shutil.rmtree(arrays.parents[1])
    assert trouble.run(*command)[::2] == (0, "")
    trouble.assert_unbroken(tmp_path, job.whole)
