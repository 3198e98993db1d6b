import json
from dataclasses import asdict, replace

import pytest

import jaxaudit as ja
from jaxaudit import bounds
from jaxaudit.engine import cards
from jaxaudit.language import hub, outlines
from jaxaudit.replicas import costs
from tests import tiny


@pytest.fixture(autouse=True)
def _short_trial(monkeypatch):
    monkeypatch.setattr(costs, "_TRIAL_SECONDS", 0.01)


@pytest.mark.long
def test_a_plan_needs_no_download_and_tells_which_certificates_can_be_refuted(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(ja.data, "load_tfds", lambda *_: pytest.fail("it loads the data"))
    changes = {"data.directory": tmp_path, "model": {"kind": "mlp", "hidden": []}}
    plan = ja.plan_recipe(ja.load_recipe("cifar100-clipping", changes | {"compute.devices": 1}))
    assert {row.method: row.refutable for row in plan.methods} == {
        "none": None,
        "retrain": None,
        "certified": False,
        "calibrated[epsilon=1]": True,
        "calibrated[epsilon=10]": False,
        "uncertified": None,
    }
    each = 1 - 0.05 * 3 / 4 / 6 * 4 / 5  # Six methods share the first look.
    expected = bounds.ceiling(m=6, runs=500, delta=1e-5, confidence=each)
    assert plan.methods[2].ceiling == pytest.approx(expected)
    # Each control trains in every run, and the certified methods once for each secret.
    assert plan.trainings == 2 * 600 + 20
    assert plan.memory_gb > 60_000 * 3072 / 1e9
    assert plan.seconds > 0
    assert "not downloaded" in str(plan)
    assert not any(tmp_path.iterdir())


def test_a_plan_refuses_what_the_audit_would():
    clipping = {"epsilon": 10, "norm": 0.1, "sigma": 0.02}
    with pytest.raises(ja.InputError, match="more noisy steps"):
        ja.plan_recipe(ja.load_recipe("digits", {"methods": {"model_clipping": clipping}}))


def test_a_data_set_that_is_not_here_needs_its_sizes(tmp_path):
    changes = {"data": {"kind": "tfds", "name": "mnist", "directory": tmp_path}}
    with pytest.raises(ja.InputError, match=r"data\.expect"):
        ja.plan_recipe(ja.load_recipe("digits", changes))


def test_a_convex_plan():
    plan = ja.plan_recipe("convex-output")
    assert [row.refutable for row in plan.methods] == [None] * 2 + [True] * 6 + [False] * 2


def test_a_plan_takes_the_arguments_of_the_audit(reference):
    arguments = {"methods": tiny.METHODS, "pool": tiny.POOL, "runs": tiny.RUNS, "controls": False}
    plan = ja.plan(tiny.task(), (tiny.X, tiny.Y), compute=tiny.compute(), **arguments)
    assert plan.methods[0].ceiling == ja.load_report(reference)["finetune"].ceiling
    assert plan.trainings == 11


def on(device, **options):
    arguments = {"methods": tiny.METHODS, "pool": tiny.POOL, "runs": tiny.RUNS} | options
    return ja.plan(tiny.task(), (tiny.X, tiny.Y), device=device, **arguments)


SLOW = replace(cards.find("h100"), flops=1e3, bytes_per_second=1e30, launch_seconds=1e-30)


def test_the_time_is_the_arithmetic_over_the_rate():
    plan, doubled = (on(SLOW, controls=False, methods={"m": ja.finetune(epochs=n)}) for n in (1, 2))
    # An epoch of 34 retained examples is 5 batches of 8. Each takes five products of 5-6-3.
    flops = 5 * 8 * 2 * (2 * 5 * 6 + 3 * 6 * 3)
    assert doubled.seconds - plan.seconds == pytest.approx(11 * flops / (0.7 * 1e3))


@pytest.mark.parametrize("devices", [1, 8])
def test_a_budget_buys_the_most_runs_that_fit_into_it(devices):
    options = {"devices": devices, "compute": ja.Compute(width=1)}
    budget = on(SLOW, hours=10, **options).budget
    same = on(SLOW, runs=budget.runs, **options)
    more = on(SLOW, runs=replace(budget.runs, evaluation=budget.runs.evaluation + 1), **options)
    assert same.seconds <= 36_000 < more.seconds
    assert budget.methods == same.methods
    assert budget.runs.calibration / budget.runs.total == pytest.approx(6 / 11, abs=0.02)


def test_too_little_time_or_memory_is_said():
    assert "too short for any audit" in str(on(SLOW, hours=0.01))
    plan = on(replace(SLOW, memory_gb=1e-7), hours=10)
    assert (plan.fits, plan.budget.runs) == (False, None)
    assert "does not fit" in str(plan)


def test_the_command_plans_for_a_card_that_is_not_here(jaxaudit):
    status, out, _ = jaxaudit("plan", "digits", "--device", "H100", "--devices", 8, "--hours", 0.1)
    assert status == 0
    assert all(words in " ".join(out.split()) for words in ("8 × H100", "buys", "data sheet"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_measured_device_is_read_from_a_selftests_file(tmp_path, encoding):
    card = replace(SLOW, count=4, is_measured=True, trials=(cards.Trial(False, 1e3, 2.0),))
    (tmp_path / "card.json").write_text(json.dumps({"device": asdict(card)}), encoding)
    assert cards.find(tmp_path / "card.json") == card


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "h1000"}, "choose from t4, v100"),
        ({"device": __file__}, "does not describe a device"),
        ({"device": "h100", "devices": 0}, "devices is 0"),
        ({"device": "h100", "hours": float("nan")}, "hours is nan"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(ja.InputError, match=words):
        ja.plan_recipe("digits", **options)


@pytest.mark.long
def test_a_language_model_is_planned_without_weights_or_records(monkeypatch):
    monkeypatch.setattr(hub, "_fetch", lambda *_: pytest.fail("it fetches the model"))
    recipe = ja.load_recipe("minority-llama", {"methods": {}})
    small, large = (ja.plan_recipe(recipe, device=name) for name in ("t4", "h100"))
    assert (small.fits, large.fits) == (False, True)
    assert large.memory_gb > 2 * 6.7  # The frozen weights.
    assert large.trainings == 3 * 2 * 128
    assert "jaxaudit minority" in str(large)


@pytest.mark.long
def test_an_outline_has_the_real_models_arrays():
    name = "distilbert/distilgpt2"
    outline, real = outlines.load_outline(name), hub.load_pretrained(name)
    assert outline.sizes == real.sizes
    shapes = [{k: (a.shape, a.dtype) for k, a in m.weights.items()} for m in (outline, real)]
    assert shapes[0] == shapes[1]
