"""Audits described in YAML, and the ready ones."""

from jaxaudit.recipes.loading import load_recipe, ready_names
from jaxaudit.recipes.running import evaluate_recipe, plan_recipe, run_recipe
from jaxaudit.recipes.schema import Recipe

__all__ = ["Recipe", "evaluate_recipe", "load_recipe", "plan_recipe", "ready_names", "run_recipe"]
