"""What a guarantee allows: how likely an event may be, given its probability by chance.

Every test here needs nothing else of a guarantee, so each serves all of them.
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
    """A family of claims with one parameter, each weaker than those of a lower value."""

    def most(self, log_p: Floats, value: float) -> Floats:
        """F(p): the most that the claim `value` allows an event of chance probability p."""

    def least(self, log_p: Floats, q: Floats) -> Floats:
        """The least value of at least 0 that allows probability q, for 0 < q < 1."""


@dataclass(frozen=True)
class Epsilon:
    """(ε, δ). A one-sided claim says only that P_S ≤ e^ε·Q + δ."""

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
    """μ-Gaussian: no easier to tell from the reference than N(μ, 1) is from N(0, 1)."""

    def most(self, log_p: Floats, value: float) -> Floats:
        return special.ndtr(special.ndtri_exp(log_p) + value)

    def least(self, log_p: Floats, q: Floats) -> Floats:
        return np.maximum(0, special.ndtri(q) - special.ndtri_exp(log_p))


@dataclass(frozen=True)
class Rho:
    """ρ-zCDP: the Rényi divergence of each order α > 1 is at most α·ρ, both ways."""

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


def _coin(log_heads: Floats) -> tuple[Floats, Floats]:
    """The logs of both sides' probabilities, with a last axis for the orders."""
    return log_heads[..., None], np.log(-np.expm1(log_heads))[..., None]


def _renyi(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> Floats:
    heads, tails = (_ORDERS * a + (1 - _ORDERS) * b for a, b in zip(first, second, strict=True))
    return np.logaddexp(heads, tails) / (_ORDERS - 1)
