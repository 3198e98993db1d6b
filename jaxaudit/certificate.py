"""What a method claims of itself."""

from dataclasses import dataclass

from jaxaudit.errors import InputError, check_amount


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
        if not 0 <= self.delta < 1:
            raise InputError(f"delta is {self.delta}; give a value of at least 0 and below 1")
