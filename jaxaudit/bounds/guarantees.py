"""Families of unlearning guarantees: (ε, δ), μ-GDP and ρ-zCDP.

A guarantee limits how likely an attack's success may be, given its probability p by chance. The
tests need nothing else of it, so each test works with every family.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]

# Checking only some orders α weakens the bound on ρ, and leaves it valid.
_ORDERS = 1 + np.geomspace(1e-3, 1e3, 48)
_HALVINGS = 36


class Guarantee(Protocol):
    """A family of claims with one parameter. A higher value is a weaker claim."""

    def most(self, log_p: Floats, value: float) -> Floats:
        """Returns F(p), the highest probability that a claim allows an event.

        Args:
            log_p: the natural log of the event's probability p by chance.
            value: the claim's parameter, such as ε.

        Returns:
            Probabilities in the shape of `log_p`.
        """

    def least(self, log_p: Floats, q: Floats) -> Floats:
        """Returns the parameter of the strongest claim that allows an event probability q.

        Args:
            log_p: the natural log of the event's probability p by chance.
            q: its real probability, above 0 and below 1.

        Returns:
            Values of at least 0, in the shape to which both arguments broadcast.
        """


@dataclass(frozen=True)
class Epsilon:
    """The `Guarantee` of (ε, δ)-unlearning, with ε as its parameter.

    Attributes:
        delta: the δ of every claim in the family.
        one_sided: whether a claim says only that P ≤ e^ε·Q + δ, for the unlearned model's law P and
            the reference's Q. By default it also says that Q ≤ e^ε·P + δ.

    Example:
        >>> Epsilon().most(np.log([0.1]), np.log(2))
        array([0.2])
    """

    delta: float = 0.0
    one_sided: bool = False

    def most(self, log_p: Floats, value: float) -> Floats:
        from_event = np.minimum(1.0, np.exp(np.minimum(value + log_p, 0.0)) + self.delta)
        from_complement = 1 - np.exp(-value) * (-np.expm1(log_p) - self.delta)
        return from_event if self.one_sided else np.minimum(from_event, from_complement)

    def least(self, log_p: Floats, q: Floats) -> Floats:
        with np.errstate(divide="ignore"):  # A numerator of 0 or less refutes nothing: -inf.
            from_event = np.log(np.maximum(q - self.delta, 0)) - log_p
            from_complement = np.log(np.maximum(-np.expm1(log_p) - self.delta, 0)) - np.log1p(-q)
        return np.maximum(from_event, 0 if self.one_sided else np.maximum(0, from_complement))


@dataclass(frozen=True)
class Mu:
    """The `Guarantee` of μ-Gaussian unlearning, with μ as its parameter.

    The unlearned model is no easier to tell from the reference than N(μ, 1) is from N(0, 1).
    """

    def most(self, log_p: Floats, value: float) -> Floats:
        return special.ndtr(special.ndtri_exp(log_p) + value)

    def least(self, log_p: Floats, q: Floats) -> Floats:
        return np.maximum(0, special.ndtri(q) - special.ndtri_exp(log_p))


@dataclass(frozen=True)
class Rho:
    """The `Guarantee` of ρ-zCDP (zero-concentrated) unlearning, with ρ as its parameter.

    The Rényi divergence of each order α > 1 between the unlearned model and the reference is at
    most α·ρ, in both directions.
    """

    def most(self, log_p: Floats, value: float) -> Floats:
        low, high = np.zeros_like(log_p), np.ones_like(log_p)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_allowed = self.least(log_p, middle) <= value
            low, high = np.where(is_allowed, middle, low), np.where(is_allowed, high, middle)
        return high

    def least(self, log_p: Floats, q: Floats) -> Floats:
        log_q = np.log(q)
        # A q below p needs no ρ, and raising it to p says so.
        chance = _coin(np.minimum(log_p, log_q))
        real = _coin(log_q + np.zeros_like(log_p))
        divergence = np.maximum(_renyi(real, chance), _renyi(chance, real))
        return np.where(log_p < log_q, (divergence / _ORDERS).max(-1).clip(0), 0)


@dataclass(frozen=True)
class Twice:
    """What a two-sided guarantee allows between two laws that each meet it against a third."""

    once: Guarantee

    def most(self, log_p: Floats, value: float) -> Floats:
        return self.once.most(np.log(self.once.most(log_p, value)), value)

    def least(self, log_p: Floats, q: Floats) -> Floats:
        """Returns a value at which q is allowed. Its tests only need one to search below."""
        return self.once.least(log_p, q)


def is_one_sided(guarantee: Guarantee) -> bool:
    return isinstance(guarantee, Epsilon) and guarantee.one_sided


def _coin(log_heads: Floats) -> tuple[Floats, Floats]:
    """The logs of both sides' probabilities, with a last axis for the orders."""
    return log_heads[..., None], np.log(-np.expm1(log_heads))[..., None]


def _renyi(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> Floats:
    heads, tails = (_ORDERS * a + (1 - _ORDERS) * b for a, b in zip(first, second, strict=True))
    return np.logaddexp(heads, tails) / (_ORDERS - 1)
