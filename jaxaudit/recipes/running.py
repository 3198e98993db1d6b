"""Runs or plans a recipe of any kind."""

import os

from jaxaudit.game.claims import Claim
from jaxaudit.recipes.imports import importing_from
from jaxaudit.recipes.loading import AnyRecipe, load_recipe
from jaxaudit.report import MinorityReport, Plan, Report
from jaxaudit.storage.places import locate

Source = AnyRecipe | str | os.PathLike[str]


def run_recipe(
    recipe: Source,
    *,
    out: str | os.PathLike[str],
    claim: Claim | float | None = None,
    stop_early: bool = True,
    shard: str = "0/1",
    progress: bool = True,
) -> Report:
    """Runs the audit of ε that a recipe describes, as `jaxaudit run` does.

    Args:
        recipe: a ready recipe's name, a YAML file, or what `load_recipe` returns.

    The other arguments are those of `audit`.

    Returns:
        The report, which is also saved in `out`.
    """
    out, loaded = locate(out), _loaded(recipe)  # A bad path is refused before data is loaded.
    with importing_from(loaded._home):
        return loaded.audit(
            out=out,
            claim=claim,
            stop_early=stop_early,
            shard=shard,
            progress=progress,
            recipe=loaded.model_dump(mode="json"),
        )


def evaluate_recipe(
    recipe: Source, *, out: str | os.PathLike[str], shard: str = "0/1", progress: bool = True
) -> MinorityReport:
    """Runs the minority evaluation of a recipe, as `jaxaudit minority` does.

    Args:
        recipe: as for `run_recipe`. It must have an `identifier`.

    The other arguments are those of `audit`.

    Returns:
        The report, which is also saved in `out`.
    """
    out, loaded = locate(out), _loaded(recipe)
    with importing_from(loaded._home):
        stored = loaded.model_dump(mode="json")
        return loaded.evaluate(out=out, shard=shard, progress=progress, recipe=stored)


def plan_recipe(
    recipe: Source,
    *,
    device: str | os.PathLike[str] | None = None,
    devices: int | None = None,
    hours: float | None = None,
) -> Plan:
    """Plans a recipe without downloading its data or weights, as `jaxaudit plan` does.

    Args:
        recipe: as for `run_recipe`.

    The other arguments are those of `plan`.

    Returns:
        What `run_recipe` would cost and could show.
    """
    loaded = _loaded(recipe)
    with importing_from(loaded._home):
        return loaded.plan(device=device, devices=devices, hours=hours)


def _loaded(recipe: Source) -> AnyRecipe:
    return recipe if isinstance(recipe, AnyRecipe) else load_recipe(recipe)
