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
from jaxaudit.errors import InputError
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


class TinyNet(_Section):
    kind: Literal["tinynet"]
    widths: tuple[PositiveInt, ...] = (64, 128)
    groups: PositiveInt = 8
    epsilon: pydantic.PositiveFloat = 1e-6

    def build(self, data: Data) -> Callable[..., nnx.Module]:
        sizes = data.examples.x.shape[-1], self.widths, _classes(data)
        return functools.partial(models.TinyNet, *sizes, groups=self.groups, epsilon=self.epsilon)


class LSTM(_Section):
    kind: Literal["lstm"]
    embedding: PositiveInt = 8
    hidden: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (256, 256)

    def build(self, data: Data) -> Callable[..., nnx.Module]:
        tokens = data.examples.x
        if tokens.dtype.kind == "f" or tokens.ndim != 2 or tokens.min() < 0:
            raise InputError(
                f"an example is {tokens.dtype}{list(tokens.shape[1:])} from {tokens.min()}; "
                "the lstm model needs a row of token numbers, counted from 0"
            )
        vocabulary = max(_classes(data), int(tokens.max()) + 1)
        return functools.partial(models.CharLSTM, vocabulary, self.embedding, self.hidden)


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
    model: Annotated[MLP | TinyNet | LSTM, Field(discriminator="kind")]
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
