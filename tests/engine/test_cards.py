"""The real programs of each model family, compiled for an H100 and lowered for a TPU.

Neither device is needed, and nothing runs on one.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import pytest

from jaxaudit.engine import Layout, Program, jaxprs
from tests import h100

PLUGIN = Path(sys.prefix) / "h100"
SMALL_LLAMA = ["minority-small", "model.scratch.architecture=llama", "training.precision=bfloat16"]
FAMILIES = {
    "mlp": ["digits"],
    "tinynet": ["cifar100"],
    "resnet": ["cifar10-resnet"],
    "lstm": ["shakespeare"],
    "gpt2": ["minority-gpt2"],
    "llama": SMALL_LLAMA,
}


@pytest.mark.long
@pytest.mark.skipif(not PLUGIN.is_dir(), reason="needs scripts/setup-h100")
@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("family", FAMILIES)
def test_training_compiles_for_an_h100_and_never_waits_for_the_host(family, devices):
    layouts = 3 if (family, devices) == ("tinynet", 4) else 1
    command = [sys.executable, "-m", "tests.h100", str(devices), str(layouts), *FAMILIES[family]]
    environment = os.environ | {"PYTHONPATH": str(PLUGIN), "JAX_PLATFORMS": "cpu"}
    found = json.loads(subprocess.check_output([*command, "methods={}"], env=environment))
    assert found["fits"]
    for row in found["layouts"]:
        assert {name: row[name] for name in h100.FORBIDDEN} == dict.fromkeys(h100.FORBIDDEN, 0)
        assert row["layout"][0] == devices
        assert row["bfloat16"] == (family != "mlp")
        assert row["bytes"] <= found["budget"]
    first = found["layouts"][0]
    assert 0.7 * first["bytes"] <= first["estimate"] <= 3 * first["bytes"]
    assert [row["grouped"] for row in found["layouts"]] == [False, True, False][:layouts]


def lowered_for_a_tpu(function, layout):
    jitted, arguments = Program(function, layout).jitted()
    return jax.export.export(jitted, platforms=["tpu"])(*arguments).mlir_module()


@pytest.fixture
def as_a_tpu(monkeypatch):
    monkeypatch.setattr(Program, "_compile", lambda self: None)
    monkeypatch.setattr(Layout, "platform", "tpu")
    return lambda layout: replace(layout, devices=tuple(jax.devices()[: len(layout.devices)]))


@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=[] if f == "mlp" else pytest.mark.long) for f in FAMILIES]
)
def test_every_stage_lowers_for_a_tpu(family, as_a_tpu):
    recipe, *settings = FAMILIES[family]
    # Other families' methods may keep a conditional that saves more than it costs.
    settings += [] if family in ("mlp", "tinynet") else ["methods={}"]
    plan, calls, layouts = h100.planned(recipe, settings, "tpu-v5p", 4)
    assert plan.fits
    for function in calls.functions:
        text = lowered_for_a_tpu(function, as_a_tpu(layouts[0]))
        assert not re.search(r"[<x]f64>|callback|stablehlo\.(case|if|all_|collective)", text)
    scoring = [eqn for eqn, _ in jaxprs.equations(calls.stages["none"].score.jaxpr)]
    precisions = {eqn.params["precision"] for eqn in scoring if jaxprs.flops_of(eqn)}
    assert precisions == {(jax.lax.Precision.HIGH,) * 2}


def test_the_check_would_see_a_conditional(as_a_tpu, monkeypatch):
    _, calls, layouts = h100.planned("digits", [], "tpu-v5p", 1)
    monkeypatch.setattr(Layout, "platform", "cpu")
    mixed = calls.stages["interleaved"].unlearn
    assert "stablehlo.case" in lowered_for_a_tpu(mixed, as_a_tpu(layouts[0]))
