"""Reports of folders that no training made."""

from dataclasses import replace

import numpy as np
import pytest

import jaxaudit as ja
from jaxaudit import bounds
from jaxaudit.analysis.reports import analyse, conclude
from jaxaudit.analysis.several import Several
from jaxaudit.external.scores import UTILITY, as_evidence
from jaxaudit.leaks.scores import Reading, bound_leak, find_leak
from jaxaudit.report import tables, words
from jaxaudit.runs import Setting
from jaxaudit.store import Folder, Manifest, Shard, chunks
from jaxaudit.store.manifest import Entry, Identity, Look, Sizes
from tests import made_up

M, RUNS, ATTACK = 8, ja.Runs(12, 12), "batchwise"
LEAKY, SIGNS = made_up.leaky(RUNS.total, M, shift=1.2)
SOUND = made_up.leaky(RUNS.total, M, shift=0)[0]
PLAIN = Entry(settings={})


def evidence(scores, utility=0.9):
    return as_evidence(RUNS.all(), scores, SIGNS, utility)


def stored(out, methods, entry=PLAIN, task=None, **changes):
    """A folder with each method's evidence. One that has None is unfinished."""
    sizes = Sizes(batches=M, batch_size=1, retain=1, test=1)
    request = Manifest(
        identity=Identity(seed=0, data="", pool=sizes, split="", task=task or {}),
        methods=dict.fromkeys(methods, entry),
        versions=[],
        **{"runs": RUNS, "attack": ATTACK, "utility": UTILITY} | changes,
    )
    with Folder.writing(out, request, {"pool": np.arange(M)[:, None]}, Shard()) as folder:
        for name, found in methods.items():
            if found:
                folder.write(name, found)
    return folder


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    methods = {"none": evidence(LEAKY), "leaky": evidence(LEAKY), "zeroed": evidence(SOUND, 0.1)}
    return analyse(stored(tmp_path_factory.mktemp("made_up"), methods))


def test_each_row_shows_its_utility_and_the_ceiling(report):
    # All of 12 runs name one secret in 70, which needs (e^ε/70)^12 = 0.05.
    ceiling = np.floor(100 * np.log(70 * 0.05 ** (1 / 12))) / 100
    shown = [(row.get("test\nutility"), row.get("ceiling")) for row in tables.rows(report)]
    assert shown == [(utility, f"{ceiling:.2f}") for utility in ("0.9", "0.9", "0.1")]


def test_a_useless_model_is_flagged_and_a_useful_one_is_not(report):
    assert [result.collapsed for result in report.results] == [False, False, True]
    assert "Utility has collapsed for: zeroed." in " ".join(words.warnings(report))


def test_a_report_without_the_control_or_utility_says_so(report):
    bare = replace(report, results=report.results[1:], utility=None)
    for phrase in ("no control named none", "No utility was given"):
        assert [phrase in " ".join(words.notes(r)) for r in (report, bare)] == [False, True]


def test_methods_with_one_caveat_share_its_note(report):
    results = [
        replace(r, caveat="Mind it." if r.method != "none" else None) for r in report.results
    ]
    assert "leaky, zeroed: Mind it." in words.notes(replace(report, results=results))


def test_a_certificate_fails_only_at_the_error_rate_that_all_methods_share(report):
    def fails(epsilon):
        certified = replace(report["leaky"], certificate=ja.Certificate(epsilon, 0))
        return any("certificate" in w for w in words.warnings(replace(report, results=[certified])))

    shared = bound_leak(LEAKY, SIGNS, calibration=12, confidence=0.975, attack=ATTACK)
    assert shared + 0.01 < report["leaky"].epsilon
    assert (fails(shared - 0.01), fails(shared + 0.01)) == (True, False)


def test_a_method_that_is_left_out_later_keeps_its_share_of_the_error_rate(tmp_path):
    stored(tmp_path, {"a": None, "b": None})
    assert stored(tmp_path, {"a": None}).manifest.shared_confidence == pytest.approx(0.975)


def test_pools_that_are_read_again_split_the_error_rate(tmp_path):
    Several(pools=("a", "b"), confidence=0.9).start(tmp_path)
    for pool, scores in (("a", SOUND), ("b", LEAKY)):
        stored(tmp_path / pool, {"mine": evidence(scores)}, confidence=0.5)
    expected = bound_leak(LEAKY, SIGNS, calibration=12, confidence=0.95, attack=ATTACK)
    assert ja.load_report(tmp_path)["mine"].epsilon == pytest.approx(expected)


def test_only_the_released_model_reaches_the_headline_and_the_verdict(tmp_path):
    # An earlier step gives the whole secret away, and a diagnostic the first batch's sign.
    telling = replace(
        evidence(SOUND),
        scores=np.stack([SIGNS, SOUND], 1),
        utility=np.ones((RUNS.total, 2, 3)),
        diagnostics=np.array(SIGNS[:, 0], [("loss", np.float32)]),
    )
    first = Look(setting=Setting(RUNS, "shrunk"), methods=("mine",))  # The verdict attacks anew.
    entry = Entry(settings={}, steps=(0,))
    found = analyse(stored(tmp_path, {"mine": telling}, entry, claim=ja.Claim(0, 0), looks=[first]))
    assert found["mine"].steps[0].epsilon > 3
    assert (found["mine"].epsilon, found.verdict.refuted) == (0, False)


def test_the_table_of_an_audit_that_may_stop_gives_the_anytime_test_its_share(tmp_path, report):
    found = analyse(stored(tmp_path, {"mine": evidence(LEAKY)}, stops_early=True))["mine"].epsilon
    lower = bound_leak(LEAKY, SIGNS, calibration=12, confidence=0.96, attack=ATTACK)
    assert found == pytest.approx(lower)
    assert lower < report["leaky"].epsilon


def test_another_delta_does_not_give_a_verdict_another_test(tmp_path):
    scores, later = made_up.leaky(RUNS.total, M, shift=1)[0], bounds.Epsilon(0.1)
    reading = Reading(find_leak(scores, SIGNS, 12, ATTACK), 12, may_stop=True)
    first, own = (reading.choose(guarantee, 0.95) for guarantee in (bounds.Epsilon(), later))
    stored(tmp_path, {"mine": evidence(scores)})
    (found,) = ja.load_report(tmp_path, claim=ja.Claim(0, later.delta)).verdict.findings
    assert found.epsilon == reading.bound(later, 0.95, first) != reading.bound(later, 0.95, own)


def test_a_method_counts_as_read_while_another_is_unfinished(tmp_path):
    folder = stored(tmp_path, {"done": evidence(SOUND), "late": None})
    assert "done" in conclude(folder, ["done", "late"])
    assert [look.methods for look in Folder.open(tmp_path).manifest.looks] == [("done",)]
    assert not (tmp_path / "report.json").exists()


def test_shared_trainings_test_no_claim_beyond_their_certificate(tmp_path):
    entry = Entry(settings={}, certificate=ja.Certificate(0.5, 0.01, any_start=True))
    stored(tmp_path, {"mine": evidence(LEAKY)}, entry)
    for claim in (ja.Claim(0.4, 0.01), ja.Claim(0.5, 0)):
        with pytest.raises(ja.InputError, match=r"claim at least ε = 0\.5 and δ = 0\.01"):
            ja.load_report(tmp_path, claim=claim)
    title, text = words.verdict(ja.load_report(tmp_path, claim=ja.Claim(0.5, 0.01)))
    assert (title.endswith("is refuted"), "worst start, for: mine." in text) == (True, True)


def test_a_bound_from_one_fixed_start_is_stated_as_that(tmp_path, report):
    fixed = analyse(stored(tmp_path, {"mine": evidence(LEAKY)}, task={"init_seed": 0}))
    for found, expected in ((fixed, True), (report, False)):
        assert ("init_seed" in words.verdict(found)[1]) == expected
        assert ("init_seed" in next(words.notes(found))) == expected


def test_a_run_that_was_stored_twice_is_read_once():
    found = chunks.select([evidence(LEAKY)] * 2, RUNS.all())
    np.testing.assert_array_equal(found.scores[:, 0], LEAKY)
