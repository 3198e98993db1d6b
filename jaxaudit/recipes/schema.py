"""The keys of a recipe. docs/recipes.md describes them."""

import functools
import math
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Literal

import pydantic
from flax import nnx
from pydantic import Field, PositiveInt

from jaxaudit import models
from jaxaudit.data import Data, Reduction, Windows, by_roles, in_windows
from jaxaudit.engine import Compute
from jaxaudit.errors import InputError, check_seed
from jaxaudit.game import DEFAULT_BATCHES, Pool
from jaxaudit.optimizers import Optimizer
from jaxaudit.recipes.sections import Common, Section
from jaxaudit.recipes.sources import Source
from jaxaudit.runs import Runs
from jaxaudit.task import Task, classifier


class MLP(Section):
    kind: Literal["mlp"]
    hidden: tuple[PositiveInt, ...] = (128,)

    def build(self, data: Data) -> Callable[..., nnx.Module]:
        inputs = math.prod(data.examples.x.shape[1:])
        return functools.partial(models.MLP, inputs, self.hidden, data.count_classes())


class TinyNet(Section):
    kind: Literal["tinynet"]
    widths: tuple[PositiveInt, ...] = (64, 128)
    groups: PositiveInt = 8
    epsilon: pydantic.PositiveFloat = 1e-6
    fan: Literal["in", "out"] = "in"

    def build(self, data: Data) -> Callable[..., nnx.Module]:
        sizes = data.examples.x.shape[-1], self.widths, data.count_classes()
        return functools.partial(
            models.TinyNet, *sizes, **self.model_dump(exclude={"kind", "widths"})
        )


class LSTM(Section):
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
        vocabulary = max(data.count_classes(), int(tokens.max()) + 1)
        return functools.partial(models.CharLSTM, vocabulary, self.embedding, self.hidden)


class Training(Section):
    epochs: int
    batch_size: int
    learning_rate: float
    schedule: str = "constant"
    clip_norm: float | None = None
    rule: str = "sgd"
    weight_decay: float = 0.0
    max_norm: float | None = None
    keep_best: bool = False
    init_seed: int | None = None
    precision: str = "float32"


class Recipe(Common):
    data: Source
    text: Windows = Windows()
    reduce: Reduction = Reduction()
    pool: Pool = Pool()
    model: Annotated[MLP | TinyNet | LSTM, Field(discriminator="kind")]
    training: Training
    score: str = "log_odds"
    predictor: str = "auto"
    runs: Runs = Runs()
    compute: Compute = Compute()

    def load_data(self) -> Data:
        loaded = self.data.load()
        if isinstance(loaded, Data):
            if self.text != Windows():
                raise InputError("the key 'text' is set and the data is no text; remove the key")
            return self.reduce(loaded)
        if self.pool.kind != "roles":
            return self.reduce(in_windows(loaded, self.text))
        check_seed("seed", self.seed)
        chunks = self.pool.batches or DEFAULT_BATCHES
        return self.reduce(by_roles(loaded, self.text, chunks=chunks, seed=self.seed))

    def task(self, data: Data) -> Task:
        training = self.training.model_dump()
        rule = {field.name: training.pop(field.name) for field in fields(Optimizer)}
        return classifier(
            self.model.build(data),
            optimizer=Optimizer(**rule),
            score=self.score,
            settings={"model": self.model.model_dump(mode="json"), "score": self.score, **rule},
            **training,
        )
