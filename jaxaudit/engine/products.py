"""Puts the operands of a traced function's matrix products in the order that a CPU wants.

XLA gives a product to its fast library only if the left operand's summed axis comes last. Half of
the products in a gradient have it first, and the small ones then take two or three times as long.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxaudit.engine import jaxprs

# Beyond this many numbers, turning the operand costs about what the faster product saves.
_MOST_TURNED = 2**14

# Otherwise XLA folds each transposition back into the product.
_stored = jax.lax.optimization_barrier


def lower(jaxpr: Any) -> Any:
    return jaxprs.substitute(jaxpr, "dot_general", _rewrite)


def _rewrite(eqn: Any, following: Any) -> Callable[..., jax.Array] | None:
    lhs, rhs = (atom.aval for atom in eqn.invars)
    (summed, _), (batch, _) = eqn.params["dimension_numbers"]
    if batch or len(summed) != 1 or not lhs.ndim == rhs.ndim == 2:
        return None
    # A gradient often transposes its product at once, and (AB)ᵀ is BᵀAᵀ.
    is_transposed = (
        following is not None
        and following.primitive.name == "transpose"
        and following.invars[0] is eqn.outvars[0]
    )
    if (rhs if is_transposed else lhs).size > _MOST_TURNED:
        return None
    return functools.partial(_multiply, eqn.params, is_transposed)


def _multiply(params: dict[str, Any], swap: bool, lhs: jax.Array, rhs: jax.Array) -> jax.Array:
    summed, precision = params["dimension_numbers"][0], params["precision"]
    if swap:
        lhs, rhs, summed = rhs, lhs, summed[::-1]
        precision = precision[::-1] if isinstance(precision, tuple) else precision
    turned = _stored(lhs if summed[0] == (1,) else lhs.T)
    own = {"dimension_numbers": (((1,), summed[1]), ((), ())), "precision": precision}
    product = _stored(jax.lax.dot_general_p.bind(turned, rhs, **params | own))
    return product.T if swap else product
