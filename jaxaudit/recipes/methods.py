"""A recipe's `methods` section to named methods."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from jaxaudit.errors import InputError
from jaxaudit.recipes.sections import Common, explain
from jaxaudit.sweeps import sweep
from jaxaudit.unlearning import CONTROLS, at_steps

Factories = Mapping[str, Callable[..., Any]]


def build_methods(recipe: Common, factories: Factories, *, has_steps: bool) -> dict[str, Any]:
    methods: dict[str, Any] = {}
    for name, settings in recipe.methods.items():
        if name in CONTROLS:
            if settings or not recipe.controls:
                raise InputError(
                    f"{name!r} is a control; give it no settings, and set controls: true"
                )
            continue
        try:
            built = _expand(name, dict(settings or {}), factories, has_steps)
        except pydantic.ValidationError as error:
            raise InputError(explain(error, f"methods.{name}.")) from error
        if doubled := built.keys() & methods.keys():
            raise InputError(f"two methods are named {min(doubled)!r}; rename one")
        methods |= built
    return methods


class _Extras(pydantic.BaseModel):
    """Keys that any method may have beside its own settings."""

    sweep: dict[str, list[Any]] = {}
    steps: list[int] = []


def _expand(
    name: str, settings: dict[str, Any], factories: Factories, has_steps: bool
) -> dict[str, Any]:
    kind = settings.pop("kind", name)
    if not isinstance(kind, str) or kind not in factories:
        raise InputError(
            f"unknown method {kind if isinstance(kind, str) else name!r}; "
            f"give one of {', '.join(factories)} as its name or its `kind`"
        )
    keys = {"sweep", "steps"} if has_steps else {"sweep"}
    extras = _Extras(**{key: settings.pop(key) for key in keys & settings.keys()})
    if doubled := extras.sweep.keys() & settings.keys():
        raise InputError(f"methods.{name}.{min(doubled)} is both set and swept; keep one of them")
    factory = functools.partial(pydantic.validate_call(factories[kind]), **settings)
    try:
        built = sweep(name, factory, **extras.sweep)
    except InputError as error:
        raise InputError(f"methods.{name}.{error}") from error
    return {key: at_steps(m, extras.steps) if extras.steps else m for key, m in built.items()}
