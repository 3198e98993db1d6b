"""What a method claims of itself."""

from dataclasses import dataclass

from jaxaudit.errors import check_amount, check_delta


@dataclass(frozen=True)
class Certificate:
    """(ε, δ)-unlearning of all of a run's forget batches together.

    Attributes:
        epsilon: the claimed ε.
        delta: the claimed δ. The method is audited at this one.
        nominal: whether the claim rests on estimated constants and not on proven bounds.
        any_start: whether it holds whatever model unlearning starts from. With few batches, one
            trained model then serves all runs with the same secret.
    """

    epsilon: float
    delta: float
    nominal: bool = False
    any_start: bool = False

    def __post_init__(self) -> None:
        check_amount("epsilon", self.epsilon)
        check_delta(self.delta)


def audited_delta(certificate: Certificate | None, default: float) -> float:
    return certificate.delta if certificate else default
