"""The keys of a recipe. docs/recipes.md describes them."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from flax import nnx
from pydantic import Field, PositiveInt

from jaxaudit import models
from jaxaudit.data import Data, load_digits, load_npz
from jaxaudit.engine import Compute
from jaxaudit.game import Pool
from jaxaudit.optimizers import Optimizer
from jaxaudit.runs import Runs


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Digits(_Section):
    kind: Literal["digits"]

    def load(self) -> Data:
        return load_digits()


class Npz(_Section):
    kind: Literal["npz"]
    path: Path

    def load(self) -> Data:
        return load_npz(self.path.expanduser())


class MLP(_Section):
    kind: Literal["mlp"]
    hidden: tuple[PositiveInt, ...] = (128,)

    def build(self, data: Data) -> Callable[..., nnx.Module]:
        inputs = math.prod(data.examples.x.shape[1:])
        return functools.partial(models.MLP, inputs, self.hidden, _classes(data))


class Training(_Section):
    epochs: int
    batch_size: int
    learning_rate: float
    schedule: str = "constant"
    clip_norm: float | None = None
    rule: str = "sgd"
    weight_decay: float = 0.0
    precision: str = "float32"

    def optimizer(self) -> Optimizer:
        return Optimizer(self.learning_rate, self.schedule, self.clip_norm, self.rule)


class Recipe(_Section):
    data: Annotated[Digits | Npz, Field(discriminator="kind")]
    model: MLP
    training: Training
    score: str = "log_odds"
    pool: Pool = Pool()
    methods: dict[str, dict[str, Any] | None] = {}
    controls: bool = True
    runs: Runs = Runs()
    seed: int = 0
    delta: float = 0.0
    confidence: float = 0.95
    compute: Compute = Compute()

    @pydantic.field_validator("methods", mode="before")
    @classmethod
    def _names_alone(cls, methods: Any) -> Any:
        is_names = isinstance(methods, list) and all(isinstance(name, str) for name in methods)
        return dict.fromkeys(methods) if is_names else methods


def _classes(data: Data) -> int:
    return int(data.examples.y.max()) + 1


def explain(error: pydantic.ValidationError, prefix: str = "") -> str:
    """One line for the first thing wrong. A misspelt key comes before the key that it lacks."""
    unknown = ("extra_forbidden", "unexpected_keyword_argument")
    problem = min(error.errors(), key=lambda found: found["type"] not in unknown)
    path = [str(part) for part in problem["loc"]]
    if path[:1] in (["data"], ["model"]):
        del path[1:2]  # Pydantic puts the kind there.
    key = prefix + ".".join(path)
    if problem["type"] in unknown:
        return f"unknown key {key!r}; remove it or correct its spelling (see docs/recipes.md)"
    if problem["type"] == "missing":
        return f"the key {key!r} is missing; add it"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    return f"bad value for {key!r}: {problem['msg']}"
