"""A recipe to a call of `audit`."""

import os
from typing import Any

import pydantic

from jaxaudit.errors import InputError
from jaxaudit.pipeline import audit
from jaxaudit.recipes.loading import load_recipe
from jaxaudit.recipes.schema import Recipe, explain
from jaxaudit.report import Report
from jaxaudit.task import classifier
from jaxaudit.unlearning import BUILT_IN, CONTROLS, Method


def run_recipe(
    recipe: Recipe | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    shard: str = "0/1",
    progress: bool = True,
) -> Report:
    """Runs a loaded recipe, a ready name or a YAML file. The other arguments are `audit`'s."""
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    methods = {
        name: _method(name, settings or {})
        for name, settings in recipe.methods.items()
        if settings or not (name in CONTROLS and recipe.controls)
    }
    data = recipe.data.load()
    resolved = recipe.model_dump(mode="json")
    resolved["methods"] = {name: method.settings for name, method in methods.items()}
    task = classifier(
        recipe.model.build(data),
        optimizer=recipe.training.optimizer(),
        epochs=recipe.training.epochs,
        batch_size=recipe.training.batch_size,
        weight_decay=recipe.training.weight_decay,
        score=recipe.score,
        precision=recipe.training.precision,
        settings={"model": resolved["model"], "score": recipe.score, **resolved["training"]},
    )
    return audit(
        task,
        data,
        methods=methods,
        out=out,
        pool=recipe.pool,
        runs=recipe.runs,
        seed=recipe.seed,
        delta=recipe.delta,
        confidence=recipe.confidence,
        controls=recipe.controls,
        compute=recipe.compute,
        shard=shard,
        progress=progress,
        recipe=resolved,
    )


def _method(name: str, settings: dict[str, Any]) -> Method:
    settings = dict(settings)
    if name in CONTROLS:
        raise InputError(f"{name!r} is a control; give it no settings, and set controls: true")
    kind = settings.pop("kind", name)
    if not isinstance(kind, str) or kind not in BUILT_IN:
        raise InputError(
            f"unknown method {kind if isinstance(kind, str) else name!r}; "
            f"give one of {', '.join(BUILT_IN)} as its name or its `kind`"
        )
    try:
        return pydantic.validate_call(BUILT_IN[kind])(**settings)
    except pydantic.ValidationError as error:
        raise InputError(explain(error, f"methods.{name}.")) from error
    except InputError as error:
        raise InputError(f"methods.{name}.{error}") from error
