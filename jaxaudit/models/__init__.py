"""Flax NNX networks."""

from jaxaudit.models.mlp import MLP

__all__ = ["MLP"]
