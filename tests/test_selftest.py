import json
import os
from dataclasses import replace

import pytest

import jaxaudit as ja
from jaxaudit.engine import Program, patches, winograd
from jaxaudit.selftest import agreement, audits, running
from tests import tiny


@pytest.mark.long
def test_it_passes_here_and_a_plan_takes_its_json(tmp_path):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    with tiny.command("selftest", "--json", env=environment) as process:
        out, err = process.communicate(timeout=900)
    assert process.returncode == 0, err
    found = json.loads(out)
    assert found["passed"]
    assert len(found["checks"]) == 3 + len(agreement.FAMILIES)
    assert all(min(row["jaxaudit"], row["loop"]) > 0 for row in found["throughput"])
    (tmp_path / "here.json").write_text(out)
    plan = ja.plan_recipe("digits", device=tmp_path / "here.json")
    assert (plan.basis, plan.devices) == ("measurement", "1 × cpu")


@pytest.mark.long
@pytest.mark.parametrize(
    ("family", "module", "name"),
    [("tinynet", winograd, "kernel_gradient"), ("resnet", patches, "_by_phase")],
)
def test_it_notices_a_gradient_that_is_a_tenth_off(family, module, name, monkeypatch):
    right = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: 0.9 * right(*arguments))
    monkeypatch.setattr(Program, "_compile", tiny.COMPILE)
    assert agreement.difference(agreement.FAMILIES[family]) > agreement.TOLERANCE


@pytest.mark.parametrize(
    "fault",
    [{}, {"stored": 0, "kept": 0}, {"kept": 1}, {"total": 2}, {"difference": float("nan")}],
)
def test_a_resumed_audit_passes_only_if_it_was_cut_kept_its_work_and_agrees(fault):
    found = replace(audits.Interruption(stored=2, kept=2, total=8, difference=0.0), **fault)
    assert running._resumed(found)[0] == (not fault)


def test_a_failed_check_is_shown_and_fails_the_command(jaxaudit, monkeypatch):
    checks = tuple(running._attempt("mlp scores", lambda: 1 / 0))
    result = running.Selftest(checks, (), running.cards.find("h100"), {})
    monkeypatch.setattr("jaxaudit.selftest.run", lambda say: result)
    status, out, err = jaxaudit("selftest")
    assert status == 3
    assert "FAILED" in out
    assert "ZeroDivisionError" in out
    assert "the selftest failed (mlp scores)" in err
