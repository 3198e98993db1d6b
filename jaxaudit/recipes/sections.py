"""What all parts of a recipe share."""

from typing import Any

import pydantic


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Common(Section):
    """The keys of every protocol."""

    methods: dict[str, dict[str, Any] | None] = {}
    controls: bool = True
    seed: int = 0
    delta: float = 0.0
    confidence: float = 0.95

    @pydantic.field_validator("methods", mode="before")
    @classmethod
    def _names_alone(cls, methods: Any) -> Any:
        is_names = isinstance(methods, list) and all(isinstance(name, str) for name in methods)
        return dict.fromkeys(methods) if is_names else methods


def explain(error: pydantic.ValidationError, prefix: str = "") -> str:
    """One line for the first thing wrong. A misspelt key comes before the key that it lacks."""
    unknown = ("extra_forbidden", "unexpected_keyword_argument")
    problem = min(error.errors(), key=lambda found: found["type"] not in unknown)
    path = [str(part) for part in problem["loc"]]
    if not prefix and path[:1] in (["data"], ["model"], ["loss"]):
        del path[1:2]  # Pydantic puts the kind there.
    key = prefix + ".".join(path)
    if problem["type"] in unknown:
        return f"unknown key {key!r}; remove it or correct its spelling (see docs/recipes.md)"
    if problem["type"].startswith("missing"):
        return f"the key {key!r} is missing; add it"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["input"] is None:
        return f"the key {key!r} has no value; give one or remove the key"
    return f"bad value for {key!r}: {problem['msg']}"
