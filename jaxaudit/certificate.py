"""What a method claims of itself."""

from dataclasses import dataclass

from jaxaudit.errors import check_amount, check_delta


@dataclass(frozen=True)
class Certificate:
    """A method's claim of (ε, δ)-unlearning, for all that a run forgets or for one unit.

    Attributes:
        epsilon: the claimed ε.
        delta: the claimed δ. The method is audited at this one.
        nominal: whether the claim rests on estimated constants and not on proven bounds.
        any_start: whether it holds whatever model unlearning starts from. The audit may then be
            asked to share one trained model among all runs with the same secret.
        per_unit: whether the claim is for one unit, a record or a group, as DP-SGD's is. By default
            it is for all of a run's units together.
        mu: the μ of Gaussian unlearning that the noise was calibrated from, if any. The audit
            tests it too, which catches far smaller faults than a test of (ε, δ).
        rho: likewise, the ρ of zCDP.

    Examples:
        >>> import jaxaudit as ja
        >>> ja.Certificate(epsilon=1.0, delta=1e-5).nominal
        False
    """

    epsilon: float
    delta: float
    nominal: bool = False
    any_start: bool = False
    per_unit: bool = False
    mu: float | None = None
    rho: float | None = None

    def __post_init__(self) -> None:
        check_amount("epsilon", self.epsilon)
        check_delta(self.delta)
        check_amount("mu", self.mu or 0)
        check_amount("rho", self.rho or 0)


def audited_delta(certificate: Certificate | None, default: float) -> float:
    return certificate.delta if certificate else default
