"""The keys of a convex recipe, which has a `loss` in place of a model and its training."""

from typing import Annotated, Any, Literal

from pydantic import Field

from jaxaudit import convex
from jaxaudit.convex import synthetic
from jaxaudit.convex.experiment import DEFAULT_RUNS
from jaxaudit.convex.losses import Loss
from jaxaudit.data import Examples
from jaxaudit.errors import InputError, check_seed
from jaxaudit.game.runs import Runs
from jaxaudit.recipes.methods import build_methods
from jaxaudit.recipes.sections import Common, Section
from jaxaudit.report import Plan, Report
from jaxaudit.store import Shard, hosts

_Count = Annotated[int, Field(ge=1, le=1_000_000)]


class _Synthetic(Section):
    dimension: Annotated[int, Field(ge=1, le=200)]
    retain: _Count
    forget: _Count


class TwoPoints(_Synthetic):
    kind: Literal["two_points"]
    retain_at: float
    forget_at: float

    def draw(self, seed: int) -> tuple[Examples, Examples]:
        return synthetic.two_points(**self.model_dump(exclude={"kind"}))


class TwoDirections(_Synthetic):
    kind: Literal["two_directions"]
    forget_scale: float
    binary: bool = False

    def draw(self, seed: int) -> tuple[Examples, Examples]:
        return synthetic.two_directions(seed, **self.model_dump(exclude={"kind"}))


class Outliers(_Synthetic):
    kind: Literal["outliers"]
    forget_at: float

    def draw(self, seed: int) -> tuple[Examples, Examples]:
        return synthetic.outliers(seed, **self.model_dump(exclude={"kind"}))


class Linear(Section):
    kind: Literal["logistic", "squared"]
    ridge: float
    free_intercept: bool = False

    def build(self) -> Loss:
        loss = convex.Logistic if self.kind == "logistic" else convex.Squared
        return loss(self.ridge, self.free_intercept)


class Cubic(Section):
    kind: Literal["cubic"]
    ridge: float
    cubic: float
    radius: float

    def build(self) -> Loss:
        return convex.Cubic(self.ridge, self.cubic, self.radius)


class ConvexRecipe(Common):
    data: Annotated[TwoPoints | TwoDirections | Outliers, Field(discriminator="kind")]
    loss: Annotated[Linear | Cubic, Field(discriminator="kind")]
    runs: Runs = DEFAULT_RUNS

    def problem(self) -> convex.Problem:
        check_seed("seed", self.seed)
        return convex.Problem(self.loss.build(), *self.data.draw(self.seed))

    def audit(self, *, shard: str, stop_early: bool, progress: bool, **options: Any) -> Report:
        if hosts.own_shard(Shard.parse(shard)) != Shard():
            raise InputError("a convex audit takes seconds and has no parts; run it in one process")
        return convex.audit(self.problem(), **self._arguments(), **options)

    def plan(self, *, device: Any, devices: int | None, hours: float | None) -> Plan:
        if device or devices:
            raise InputError("a convex audit takes seconds on one CPU; plan it without a device")
        return convex.plan(self.problem(), **self._arguments(), hours=hours)

    def _arguments(self) -> dict[str, Any]:
        methods = build_methods(self, convex.BUILT_IN, has_steps=False)
        return {"methods": methods, **self.arguments("seed")}
