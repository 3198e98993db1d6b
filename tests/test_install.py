"""The package outside its checkout."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_audits_digits_and_an_own_method(source, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    python, jaxaudit = (tmp_path / "env/bin" / name for name in ("python", "jaxaudit"))
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", package)

    results = json.loads(run(jaxaudit, "run", "digits", "--json"))["results"]
    epsilon = {result["method"]: result["epsilon"] for result in results}
    assert epsilon["none"] > epsilon["finetune"] > 20 > 1 > epsilon["retrain"]
    assert b"<svg" in (tmp_path / "runs/digits/figures/epsilon.svg").read_bytes()
    assert b"def finetune" in run(jaxaudit, "methods", "finetune")
    assert b"\nmine " in run(python, ROOT / "examples/own_method.py")
