"""Audits without calibration runs: in the engine, of programs, of challenges and of files."""

import json
from dataclasses import replace

import numpy as np
import pytest
from flax import nnx
from scipy import special

import jaxaudit as ja
from jaxaudit import bounds
from jaxaudit.analysis.allowances import Allowance
from jaxaudit.analysis.few_runs import FewRuns
from jaxaudit.analysis.uncalibrated import Uncalibrated
from jaxaudit.attacks.moderated import moderated
from jaxaudit.game.canaries import scrambled
from jaxaudit.game.designs import Secrets
from jaxaudit.game.runs import REFERENCE
from jaxaudit.replicas.preparation import set_up
from jaxaudit.research.mechanisms import draw_secrets
from jaxaudit.store import Folder, looks
from tests import made_up, tiny

ONE = ja.Runs(0, 1)
DIFFICULTY = np.random.default_rng(1).normal(0, 3, 1000)


def few(runs, shift=2.0, m=200, seed=0):
    """Scores that differ far more between examples than between runs, and a reference's."""
    rng = np.random.default_rng(seed)
    signs = draw_secrets(rng, runs, m)
    scores = DIFFICULTY[:m] + rng.normal(size=(runs + 1, m))
    return scores[1:] + shift * (signs > 0), signs, scores[0]


def trained(shift):
    def scores(run):
        noise = np.random.default_rng(run.seed).normal(size=len(run.score))
        return DIFFICULTY[run.score] + noise + shift * np.isin(run.score, run.forget)

    return scores


def program(out, runs=ONE, **methods):
    sizes = {"examples": 400, "pool": ja.Pool(200), "runs": runs}
    return ja.audit_program(methods, out=out, progress=False, **sizes)


@pytest.mark.parametrize("side", [1, -1])
def test_one_perfect_run_gives_the_closed_form_in_either_direction(side):
    """It pays for four attacks, and for its share as the one method of a file with one run."""
    signs = draw_secrets(np.random.default_rng(0), 1, 100)[0]
    found = ja.analyze((side * signs, signs))["method"]
    level = 0.05 * 0.75 / 2
    assert found.epsilon == pytest.approx(np.log(level * special.comb(100, 50) / 4))
    assert found.per_unit.epsilon == pytest.approx(
        bounds.from_tables([(50, 50, 50, 0)], 1 - level / 12)
    )
    assert (found.ceiling, found.per_unit.ceiling) == (found.epsilon, found.per_unit.epsilon)


def test_the_sizes_of_a_file_without_calibration_share_one_error_rate():
    assert 0.9 < sum(map(looks.uncalibrated_size_share, range(1, 100_000))) <= 1


def test_a_reference_raises_the_bound_from_an_array_a_file_or_a_column(jaxaudit, tmp_path):
    scores, signs, reference = few(1, shift=3)
    alone, given = (ja.analyze((scores, signs), reference=r) for r in (None, reference))
    assert given["method"].epsilon > 2 * alone["method"].epsilon > 0
    assert ("no reference model" in str(alone), given["method"].choice.reference) == (True, "given")
    np.savez("one.npz", scores=scores, signs=signs, reference=reference)
    head, *rows = made_up.csv_rows(scores, signs)
    rows = [
        [*head, "reference"],
        *([*row, repr(float(r))] for row, r in zip(rows, reference, strict=True)),
    ]
    (tmp_path / "one.csv").write_text(made_up.as_text(rows))
    for name in ("one.npz", "one.csv"):
        status, out, _ = jaxaudit("analyze", name, "--calibration-runs", 0, "--claim", 1, "--json")
        found = json.loads(out)["results"][0]["epsilon"]
        assert (status, found) == (1, pytest.approx(given["method"].epsilon))
    with pytest.raises(ja.InputError, match=r"reference in the arrays has shape \[199\]"):
        ja.analyze((scores, signs), reference=reference[1:])


@pytest.mark.long
def test_the_bound_rises_with_the_runs_into_that_of_a_calibrated_audit():
    scores, signs, reference = few(32, shift=1.5, m=100)
    found, allowed = {}, lambda runs: [Allowance(runs, 1.0, bounds.Epsilon())]
    for runs in (1, 4, 16, 17, 32):
        given = FewRuns(scores[:runs, :, None], Secrets(signs[:runs]), reference[:, None])
        own = Uncalibrated(given, None, allowed(runs))
        found[runs] = own.bound(bounds.Epsilon(), 0.95), own.per_unit(bounds.Mu(), 0.95)
    assert np.less(found[1], found[4]).all()
    assert np.less(found[4], found[16]).all()
    assert found[17][0] == pytest.approx(max(found[17][0], found[16][0] - np.log(2)))
    assert found[32][0] > ja.research.default(scores, signs, calibration=16) - 1.5
    assert found[16][1] < found[32][1] < 1.5


def test_runs_after_the_sixteenth_split_the_error_rate_with_the_first():
    rng = np.random.default_rng(0)
    signs = draw_secrets(rng, 20, 40)
    scores = rng.normal(size=signs.shape) + 0.4 * signs

    def bound(scores):
        runs = FewRuns(scores[..., None], Secrets(signs))
        return Uncalibrated(runs, None, [Allowance(20, 1.0, bounds.Epsilon())]).bound(
            bounds.Epsilon(), 0.95
        )

    is_first = np.arange(20)[:, None] < 16
    early, late = np.where(is_first, scores + 9 * signs, np.nan), scores + 9 * signs * ~is_first
    assert bound(early) == pytest.approx(np.log(special.comb(40, 20) * 0.025 / 16 / 6))
    assert bound(late) == pytest.approx(made_up.bound_at(0.5, late, signs, 16))


@pytest.mark.parametrize("design", ["uniform", "lira"])
def test_no_guess_reads_a_secret_or_a_run_that_it_must_not(design):
    scores, signs, reference = few(6, m=40)
    runs = FewRuns(scores[..., None], Secrets(signs, design), reference[:, None])
    other = signs.copy()
    other[3] = np.roll(other[3], 1)
    changed = replace(runs, secrets=Secrets(other, design))
    np.testing.assert_array_equal(runs.without_secrets(), changed.without_secrets())
    np.testing.assert_array_equal(runs.in_turn()[:2], changed.in_turn()[:2])
    assert (runs.best_attack(2) == changed.best_attack(2)) == (design == "lira")
    assert changed.best_attack(3)[0] > -5 > runs.best_attack(3)[0]


def test_no_run_of_pure_noise_is_guessed_from_its_own_secret():
    scores, signs, _ = few(4, shift=0, m=400)
    runs = FewRuns(scores[..., None], Secrets(signs))
    assert min(runs.best_attack(run)[0] for run in range(4)) > np.log(0.001)


def test_the_attack_for_few_runs_nears_the_true_likelihood_ratio_and_never_abstains():
    scores, signs, _ = few(201, m=400)
    true = 2 * (scores[-1] - DIFFICULTY[:400] - 1)
    for known, least in [(2, 0.7), (4, 0.8), (200, 0.99)]:
        found = moderated(scores[:known, :, None], signs[:known], scores[-1:, :, None])[0]
        assert (np.corrcoef(found, true)[0, 1] > least, found.all()) == (True, True)


@pytest.mark.parametrize("value", [np.nan, 0.0])
def test_diverged_and_constant_runs_are_no_evidence(tmp_path, value):
    report = program(tmp_path, ja.Runs(0, 5), mine=lambda run: np.full(200, value))
    assert (report["mine"].epsilon, report["mine"].per_unit.epsilon) == (0, 0)


def test_the_control_is_a_reference_only_by_a_run_with_its_own_randomness(tmp_path):
    """Noise hides the secret well. A control that shared its seed would take that noise away."""
    report = program(tmp_path, retrain=trained(0), mine=trained(0.01), leaky=trained(3))
    assert [result.epsilon > 0 for result in report.results] == [False, False, True]
    assert report["leaky"].choice.reference == "retrain"
    assert Folder.open(tmp_path).stored_runs("retrain") == {REFERENCE, *ONE.all()}


def test_a_control_that_is_added_later_gives_an_earlier_method_no_second_try(tmp_path):
    first = program(tmp_path, mine=trained(3))["mine"].epsilon
    later = program(tmp_path, retrain=trained(0), mine=trained(3), again=trained(3))
    assert later["again"].epsilon > 2 * later["mine"].epsilon == 2 * first


def test_more_runs_are_another_look_and_lower_no_bound(tmp_path):
    first, second = (
        program(tmp_path / "a", ja.Runs(0, n), mine=trained(3))["mine"] for n in (1, 3)
    )
    anew = program(tmp_path / "b", ja.Runs(0, 3), mine=trained(3))["mine"]
    assert first.epsilon < second.epsilon == pytest.approx(anew.epsilon - np.log(9))


@pytest.mark.parametrize("secrets", ["uniform", "coins"])
def test_a_challenge_of_one_run_is_answered_as_a_program_would(tmp_path, secrets):
    sizes = {"pool": ja.Pool(200), "runs": ONE, "secrets": secrets}
    ja.write_challenge(400, out=tmp_path, **sizes)
    head, run = (json.loads((tmp_path / n).read_text()) for n in ("challenge.json", "runs.jsonl"))
    scores, reference = (
        trained(3)(ja.Assignment(0, seed, [], forget, head["score"], []))
        for seed, forget in [(run["seed"], run["forget"]), (head["reference_seed"], [])]
    )
    np.savez(tmp_path / "answer.npz", scores=scores, reference=reference)
    found = ja.analyze(tmp_path / "answer.npz", challenge=tmp_path)
    methods = {"retrain": trained(0), "mine": trained(3)}
    own = ja.audit_program(methods, examples=400, out=tmp_path / "own", progress=False, **sizes)
    assert found["method"].epsilon == pytest.approx(own["mine"].epsilon + np.log(2))
    assert (
        (found.secrets, found.records)
        == (own.secrets, own.records)
        == (secrets, len(run["forget"]))
    )
    ja.write_challenge(400, out=tmp_path / "more", **sizes | {"runs": ja.Runs(0, 50)})
    lines = (tmp_path / "more/runs.jsonl").read_text().splitlines()
    spread = np.std([len(json.loads(line)["forget"]) for line in lines])
    assert spread == pytest.approx(np.sqrt(50) * (secrets == "coins"), rel=0.3)


def test_a_claim_beyond_one_run_gets_the_pool_that_would_do(tmp_path):
    def verdict(m):
        signs = draw_secrets(np.random.default_rng(0), 1, m)
        return ja.analyze((signs, signs), claim=ja.Claim(3, per_unit=True)).verdict

    needed = verdict(40).batches_needed
    assert [verdict(m).refuted for m in (needed // 2, needed * 5 // 4)] == [False, True]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"calibration_runs": 2}, "4 or more, or 0"), ({"attack": "shrunk"}, "attacks of its own")],
)
def test_what_needs_calibration_is_refused_without_it(settings, cause):
    with pytest.raises(ja.InputError, match=cause):
        ja.analyze(few(8)[:2], **settings)


@pytest.mark.long
def test_one_training_in_the_engine_shows_added_canaries(tmp_path):
    settings = tiny.memorising() | {
        "runs": ONE,
        "pool": ja.Pool(60, kind="canaries"),
        "confidence": 0.95,
    }
    report = tiny.audit(tmp_path, **settings)
    assert report["none"].epsilon > 2
    assert (report["none"].per_unit.epsilon > 0, report["retrain"].epsilon) == (True, 0)
    assert (report["none"].choice.reference, report.pool) == ("retrain", "canaries")


@pytest.mark.long
def test_a_pretrained_model_is_the_reference_where_there_is_no_control(tmp_path):
    settings, kernel = tiny.memorising(), np.random.default_rng(1).normal(size=(100, 2))

    def model(rngs, pretrained):
        return nnx.Linear(100, 2, rngs=rngs, kernel_init=lambda *_: pretrained["kernel"])

    builder = ja.learning.adapters.Builder(lambda rngs, task: model(rngs, task.pretrained))
    task = tiny.task(builder, pretrained={"kernel": np.float32(kernel)})
    changes = {"task": task, "runs": ONE, "controls": False, "methods": tiny.METHODS}
    report = tiny.audit(tmp_path, **settings | changes)
    folder, (x, y) = Folder.open(tmp_path), settings["data"]
    margins = ((x @ kernel) @ [-1, 1] * (2 * y - 1))[folder.pool.ravel()]
    np.testing.assert_allclose(folder.about_pool["reference"], margins, atol=1e-3)
    assert report["finetune"].choice.reference == "given"


def test_added_canaries_are_the_pool_and_leave_every_real_example_in_its_place():
    test = tiny.X[50:], tiny.Y[50:]
    _, data, game = set_up(
        tiny.task(), (tiny.X[:50], tiny.Y[:50]), test, ja.Pool(40, 2, kind="canaries"), 0
    )
    assert (sorted(game.retain), game.pool.ravel().tolist()) == ([*range(50)], [*range(50, 130)])
    np.testing.assert_array_equal(data.examples.x[game.test], test[0])
    made = data.examples.x[50:130]
    assert all(np.isin(made[:, j], tiny.X[:50, j]).all() for j in range(5))
    assert len(np.unique(data.examples.x, axis=0)) == 140


def test_canaries_of_text_have_their_next_tokens_as_targets():
    tokens = np.random.default_rng(0).integers(30, size=(20, 9))
    x, y = scrambled(ja.data.Examples(tokens[:, :-1], tokens[:, 1:]), 50, np.random.RandomState(0))
    np.testing.assert_array_equal(y[:, :-1], x[:, 1:])
    assert not (x[:, None] == tokens[:, :-1]).all(2).any()


@pytest.mark.long
def test_the_plan_names_the_least_pool_that_makes_one_run_enough(tmp_path):
    methods = {"dp": ja.dp_sgd(epsilon=1, batch_size=99)}
    sizes = {"pool": tiny.POOL, "runs": ONE, "controls": False, "device": "h100"}
    plan = ja.plan(tiny.task(), (tiny.X, tiny.Y), methods=methods, **sizes)

    def shown(m, delta):
        def perfect(run):
            return np.isin(run.score, run.forget)

        settings = {"pool": ja.Pool(m), "runs": ONE, "delta": delta, "progress": False}
        out = tmp_path / f"{m}-{delta}"
        return ja.audit_program({"p": perfect}, examples=999, out=out, **settings)["p"].per_unit

    for m, delta, epsilon in [
        (plan.one_run.batches[2], 0, 2),
        (plan.methods[0].one_run_batches, 1e-5, 1),
    ]:
        assert shown(m - 2, delta).epsilon <= epsilon < shown(m, delta).epsilon
    assert plan.methods[0].refutable is False
