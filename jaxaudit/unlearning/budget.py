"""What the methods of Wei et al. (arXiv 2412.08559) may spend, and when they stop."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

from jaxaudit.data import Subset
from jaxaudit.errors import InputError, check_amount, check_count, check_positive
from jaxaudit.learning.job import Job
from jaxaudit.learning.objective import measure
from jaxaudit.learning.optimizers import Optimizer
from jaxaudit.learning.stopping import Until
from jaxaudit.learning.training import fit
from jaxaudit.unlearning.method import Diagnostics


@dataclass(frozen=True)
class Budget:
    """Perplexity here is e to the mean loss on the first `examples` of the retain set.

    Attributes:
        units: a unit is the gradient work of one pass over the forget set with all weights.
        points: stop after the first epoch that raises perplexity by more than this.
        ratio: the same, by more than this factor. With neither, all units are spent.
        go_back: keep the epoch before the one that crossed.
        examples: how many measure perplexity.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    units: float = 10.0
    points: float | None = 1.0
    ratio: float | None = None
    go_back: bool = False
    examples: int = 200

    def __post_init__(self) -> None:
        check_positive("budget.units", self.units)
        check_count("budget.examples", self.examples, 1)
        check_amount("budget.points", self.points or 0)
        if self.ratio is not None and not self.ratio >= 1:
            raise InputError(f"budget.ratio is {self.ratio}; give a factor of at least 1")


@dataclass(frozen=True)
class Spending:
    """A budget, and the optimiser that spends it: the task's, or Adam at `learning_rate`."""

    budget: Budget
    learning_rate: float | None

    def __post_init__(self) -> None:
        check_amount("learning_rate", self.learning_rate or 0)

    def settings(self, kind: str, **own: Any) -> dict[str, Any]:
        return {"kind": kind, **own, **asdict(self)}

    def spend(
        self,
        key: jax.Array,
        model: nnx.Module,
        examples: Subset,
        job: Job,
        *,
        cost: float = 1.0,
        original: nnx.Module | None = None,
        **options: Any,
    ) -> tuple[nnx.Module, Diagnostics]:
        """`fit`s within the budget, where one of `examples` costs `cost` plain gradients.

        An epoch is a pass over the forget set, or one unit of other examples. Perplexity is held
        against that of `model`, or of the `original` that it must first recover to.
        """
        count = len(job.forget)
        # Batches of equal size, so that no epoch is filled up past its unit.
        size = min(len(examples), math.ceil(count / math.ceil(count / job.task.batch_size)))
        per_step = size * cost / count
        steps = int(self.budget.units / per_step + 1e-9)
        if not steps:
            raise InputError(f"one step costs {per_step:.3g} units; raise budget.units")
        until = self._until(
            original or model, job, every=math.ceil(count / (size * min(1, cost)) - 1e-9)
        )
        until = until and replace(until, is_patient=original is not None)
        rate = self.learning_rate
        model = fit(
            key,
            model,
            examples,
            replace(job.task, batch_size=size),
            steps=steps,
            optimizer=None if rate is None else Optimizer(rate, clip_norm=1.0, rule="adam"),
            until=until,
            watch=job.watch,
            **options,
        )
        return model, {"units": per_step * (until.steps if until else steps)}

    def _until(self, original: nnx.Module, job: Job, every: int) -> Until | None:
        budget = self.budget
        if budget.points is None and budget.ratio is None:
            return None
        sample = Subset(job.retain.source, job.retain.rows[: budget.examples])

        def loss(model: nnx.Module) -> jax.Array:
            return measure(job.task, model, sample, [job.task.loss])[0].mean()

        # In logs, where a large loss does not overflow.
        start, most = loss(original), jnp.float32(jnp.inf)
        if budget.points is not None:
            most = jnp.logaddexp(start, jnp.log(budget.points))
        if budget.ratio is not None:
            most = jnp.minimum(most, start + math.log(budget.ratio))
        return Until(lambda model: ~(loss(model) <= most), every, budget.go_back)
