"""How an audit is to be read. All of it is checked before any run is made."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxaudit.analysis.p_values import Leak, eligible, find_leak
from jaxaudit.bounds.checks import check_levels
from jaxaudit.digests import json_digest
from jaxaudit.engine.fingerprints import fingerprint
from jaxaudit.errors import InputError
from jaxaudit.game.claims import Claim, as_claim, on_trial
from jaxaudit.game.runs import MIN_CALIBRATION

# An `attacks.Attack`, or a function `(known, signs, new) → weights`.
OwnAttack = Any


@dataclass(frozen=True)
class AuditConfig:
    """The terms of an audit of ε. `jaxaudit.audit` describes each."""

    delta: float = 0.0
    confidence: float = 0.95
    attack: str | OwnAttack = "auto"
    claim: Claim | float | None = None
    stop_early: bool = False

    def __post_init__(self) -> None:
        check_levels(self.delta, self.confidence)
        as_claim(self.claim, self.delta)
        if inspect.isfunction(self.attack):
            try:
                inspect.signature(self.attack).bind(*range(3))
            except TypeError as error:
                raise InputError(f"the attack must take (known, signs, new): {error}") from None

    @property
    def own_attack(self) -> OwnAttack | None:
        return self.attack if callable(self.attack) or isinstance(self.attack, tuple) else None

    def check(self, methods: Iterable[str], *, m: int, calibration: int) -> None:
        """Refuses an attack that these sizes do not allow, and a claim with nothing on trial."""
        if not calibration and self.attack != "auto":
            raise InputError(
                "an audit without calibration runs has attacks of its own; "
                f"leave the attack out, or give it {MIN_CALIBRATION} or more calibration runs"
            )
        if not self.own_attack:
            eligible(self.attack, m=m, calibration=calibration)
        if self.claim is not None:
            on_trial([*methods])

    def stored(self) -> dict[str, Any]:
        """Returns the manifest's fields. An edited attack has another name, and is another look."""
        attack, claim = self.attack, as_claim(self.claim, self.delta)
        if self.own_attack:
            code = fingerprint(attack)
            identity = json_digest(code.digest, code.file_digests())
            attack = f"{getattr(attack, '__name__', 'own')}#{identity[:8]}"
        return {
            "delta": float(self.delta),
            "confidence": float(self.confidence),
            "attack": attack,
            "claim": claim,
            "stops_early": bool(claim and self.stop_early),
        }


def is_own(attack: str) -> bool:
    """Returns whether a manifest's attack is the user's, and not a built-in one."""
    return "#" in attack


def find_leak_afresh(
    scores: np.ndarray,
    signs: np.ndarray,
    calibration: int,
    attack: str | OwnAttack,
    log_odds: np.ndarray | None = None,
) -> Leak:
    """Runs `find_leak`, and refuses an attack that remembers anything from this use.

    All methods share their secrets, so what it kept from one would give away those of the next.
    """
    before = fingerprint(attack).digest
    leak = find_leak(scores, signs, calibration, attack, log_odds)
    if fingerprint(attack).digest != before:
        raise InputError(
            "the attack changes an object or a global outside itself, where it could keep secrets "
            "that it must guess later; build its state inside the function, or inside `init`"
        )
    return leak
