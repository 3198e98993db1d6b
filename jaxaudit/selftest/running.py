"""Runs every check and timing, and gathers the results."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from jaxaudit.driver import load_report
from jaxaudit.engine import cards
from jaxaudit.engine.defaults import default_settings
from jaxaudit.errors import first_line
from jaxaudit.report import terminal
from jaxaudit.report.document import Document, Section
from jaxaudit.selftest import agreement, audits, speed
from jaxaudit.store.manifest import library_versions

# An accelerator's sums may come in another order each time, and training magnifies that.
_RESUMED_TOLERANCE = 0.05


@dataclass(frozen=True)
class Check:
    """One check's name, whether it passed, and what was found, in words."""

    name: str
    passed: bool
    found: str


@dataclass(frozen=True)
class Selftest:
    """What `jaxaudit selftest` found. Its JSON serves `plan` as a measured device."""

    checks: tuple[Check, ...]
    throughput: tuple[speed.Speed, ...]
    device: cards.Card
    versions: dict[str, str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self)}

    def __str__(self) -> str:
        card = self.device
        checks = [
            {
                "check": check.name,
                "result": "ok" if check.passed else "FAILED",
                "found": check.found,
            }
            for check in self.checks
        ]
        rates = [
            {
                "workload": row.workload,
                "layout": row.layout,
                "examples/s": f"{row.jaxaudit:,.0f}",
                "plain loop": f"{row.loop:,.0f}",
                "ratio": f"{row.jaxaudit / row.loop:.1f}",
            }
            for row in self.throughput
        ]
        note = (
            f"Each device has {card.memory_gb:.0f} GB, and multiplies large matrices at "
            f"{card.flops / 1e12:.3g} TFLOP/s in float32, and "
            f"{card.half_flops / 1e12:.3g} in bfloat16."
        )
        heading = f"Selftest on {card.count} × {card.device_kind}"
        sections = [
            Section("Checks", "", [], checks, place="main"),
            Section("Throughput", "", [note], rates, place="main"),
        ]
        return terminal.render(Document(heading, heading, "", sections))


@default_settings()
def run(say: Callable[[str], None] = lambda text: None) -> Selftest:
    """Tests this process's devices. JAX must not have started them yet."""
    checks: list[Check] = []
    with tempfile.TemporaryDirectory() as home:
        whole, broken = Path(home, "whole"), Path(home, "broken")
        say("running a small audit")
        audits.run_whole(whole)
        say("killing and resuming it")
        checks += _attempt("kill and resume", lambda: _resumed(audits.interrupt(broken, whole)))
        checks += _controls(load_report(whole))
    for family, workload in agreement.FAMILIES.items():
        say(f"comparing the {family}'s scores with the CPU's")
        checks += _attempt(f"{family} scores", lambda w=workload: _agrees(agreement.difference(w)))
    card, timed = cards.measure(), []
    for name in speed.WORKLOADS:
        say(f"timing {name}")
        try:
            timed.append(speed.measure(name, card))
        except Exception as error:
            checks.append(Check(f"{name} throughput", False, first_line(error)))
    card = replace(card, trials=tuple(trial for _, trial in timed))
    return Selftest(tuple(checks), tuple(row for row, _ in timed), card, library_versions())


def _attempt(name: str, check: Callable[..., tuple[bool, str]]) -> Iterator[Check]:
    """On new hardware anything may fail, and the other checks are still worth having."""
    try:
        yield Check(name, *check())
    except Exception as error:
        yield Check(name, False, first_line(error))


def _controls(report: Any) -> Iterator[Check]:
    none, retrain = (report[name].epsilon for name in audits.CONTROLS)
    yield Check("no unlearning leaks", bool(none > 1), f"ε ≥ {none:.2f}")
    yield Check("retraining does not", bool(retrain == 0), f"ε ≥ {retrain:.2f}")


def _resumed(found: audits.Interruption) -> tuple[bool, str]:
    was_cut = 0 < found.stored == found.kept < found.total
    words = f"{found.kept} of {found.total} kept, {_differ(found.difference)}"
    return was_cut and found.difference <= _RESUMED_TOLERANCE, words


def _agrees(difference: float) -> tuple[bool, str]:
    return difference <= agreement.TOLERANCE, _differ(difference)


def _differ(share: float) -> str:
    return f"scores off by {share:.1g} of the spread" if math.isfinite(share) else "NaN scores"
