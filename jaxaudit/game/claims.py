"""A claim of (ε, δ)-unlearning, and the verdict on it."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jaxaudit import bounds
from jaxaudit.bounds.checks import MAX_BATCHES, MAX_RUNS
from jaxaudit.errors import InputError, check_amount, check_delta
from jaxaudit.game.names import CONTROL_NAMES

REFUTED, NOT_REFUTED, POWERLESS = "refuted", "not refuted", "could not be refuted"
VOID = "void"  # The audit itself is at fault, as its retrained control leaks.


@dataclass(frozen=True)
class Claim:
    """A claim that every method on trial achieves (ε, δ)-unlearning.

    Attributes:
        epsilon: the claimed ε.
        delta: the claimed δ. By default the audit's.
        one_sided: whether only P_S ≤ e^ε·Q + δ is claimed, and not the reverse too.
        per_unit: whether the claim is for one unit, a record or a group, as DP-SGD's is. By default
            it is for all that a run forgets.
    """

    epsilon: float
    delta: float | None = None
    one_sided: bool = False
    per_unit: bool = False

    def __post_init__(self) -> None:
        check_amount("the claim", self.epsilon)
        object.__setattr__(self, "epsilon", float(self.epsilon))
        if self.delta is not None:
            check_delta(self.delta)

    @property
    def guarantee(self) -> bounds.Epsilon:
        return bounds.Epsilon(self.delta or 0.0, self.one_sided)


@dataclass(frozen=True)
class Finding:
    """One method on trial. Its bound and ceiling are those in the report's table."""

    method: str
    outcome: str
    epsilon: float
    ceiling: float

    @classmethod
    def of(cls, method: str, claim: Claim, epsilon: float, ceiling: float) -> "Finding":
        if epsilon > claim.epsilon:
            return cls(method, REFUTED, epsilon, ceiling)
        return cls(method, NOT_REFUTED if ceiling > claim.epsilon else POWERLESS, epsilon, ceiling)


@dataclass(frozen=True)
class Verdict:
    """The outcome of a claim. A true claim is refuted with probability at most 1 - confidence."""

    claim: Claim
    outcome: str  # Refuted if any method is, and powerless if all are.
    findings: tuple[Finding, ...]
    # Where the audit was too small, either of these would let a perfect attack refute the claim.
    batches_needed: int | None = None
    runs_needed: int | None = None

    @property
    def refuted(self) -> bool:
        return self.outcome == REFUTED

    @property
    def void(self) -> bool:
        return self.outcome == VOID


def as_claim(claim: Claim | float | None, delta: float) -> Claim | None:
    """The claim with its δ filled in."""
    if claim is None:
        return None
    claim = claim if isinstance(claim, Claim) else Claim(claim)
    return replace(claim, delta=float(delta if claim.delta is None else claim.delta))


def on_trial(methods: Sequence[str]) -> list[str]:
    if tried := [method for method in methods if method not in CONTROL_NAMES]:
        return tried
    raise InputError("there is a claim, and only the controls to test it on; add a method")


def decide(
    claim: Claim,
    findings: Sequence[Finding],
    ceiling: Callable[[int, int], float],
    size: tuple[int, int],
) -> Verdict:
    """Returns the verdict on `claim`, and for an audit that was too small the size that would do.

    `ceiling(m, runs)` is that of a new audit, and `size` has this one's m and runs.
    """
    outcomes = {finding.outcome for finding in findings}
    if outcomes != {POWERLESS}:
        return Verdict(claim, REFUTED if REFUTED in outcomes else NOT_REFUTED, tuple(findings))
    m, runs = size
    return Verdict(
        claim,
        POWERLESS,
        tuple(findings),
        least_size(lambda more: ceiling(more, runs) > claim.epsilon, m, MAX_BATCHES),
        least_size(lambda more: ceiling(m, more) > claim.epsilon, runs, MAX_RUNS),
    )


def voided(claim: Claim, findings: Sequence[Finding]) -> Verdict:
    """The verdict of an audit whose bounds cannot be trusted."""
    return Verdict(claim, VOID, tuple(replace(finding, outcome=VOID) for finding in findings))


def least_size(is_enough: Callable[[int], bool], first: int, last: int) -> int | None:
    """Returns the least size from `first` to `last` that is enough. Small ones are tried first."""
    while 4 * first < last and not is_enough(4 * first):
        first *= 4
    found = first + bisect.bisect_left(range(first, min(4 * first, last) + 1), True, key=is_enough)
    return found if found <= last else None
