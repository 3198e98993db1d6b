"""The audit, from data and methods to a report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxaudit import hosts
from jaxaudit.analysis import analyse
from jaxaudit.attacks.predictors import eligible
from jaxaudit.bounds.checks import check_levels
from jaxaudit.data import Data, from_arrays
from jaxaudit.engine import Compute
from jaxaudit.errors import InputError
from jaxaudit.game import Pool, divide
from jaxaudit.identity import identify, identify_method
from jaxaudit.preparation import prepare
from jaxaudit.progress import Progress
from jaxaudit.report import Report
from jaxaudit.runner import Runner
from jaxaudit.runs import Runs
from jaxaudit.stages import share
from jaxaudit.store import Folder, Manifest, Shard
from jaxaudit.store.manifest import library_versions
from jaxaudit.task import Task
from jaxaudit.unlearning import AnyMethod


def audit(
    task: Task,
    data: Data | tuple[Any, Any],
    *,
    methods: Mapping[str, AnyMethod],
    out: str | os.PathLike[str],
    test: tuple[Any, Any] | None = None,
    pool: Pool = Pool(),
    runs: Runs = Runs(),
    seed: int = 0,
    delta: float = 0.0,
    confidence: float = 0.95,
    predictor: str = "auto",
    controls: bool = True,
    compute: Compute = Compute(),
    shard: str = "0/1",
    progress: bool = True,
    recipe: Mapping[str, Any] | None = None,
) -> Report:
    """Audits `methods`, computing only what the folder `out` does not hold yet.

    Args:
        task: what is learned, as from `classifier`.
        data: inputs and labels (x, y), one row an example.
        methods: by name, each a `Method` or a function `(key, model, job) → model`.
        out: the audit folder.
        test: a pair (x, y) to measure utility on. By default part of `data` is set aside.
        pool: the number and size of the forget batches.
        runs: the numbers of calibration and evaluation runs.
        seed: decides the split, the secrets and all other randomness.
        delta: the δ of the claim under test. A method with a certificate is audited at its own.
        confidence: with which each bound holds.
        predictor: "batchwise", "joint", or "auto" for the better on held-out calibration runs.
        controls: whether to audit `none` and `retrain` too.
        compute: overrides for the engine.
        shard: "I/N" computes part I of N, from 0. Methods stay `unfinished` until the last part.
        progress: whether to show progress on standard error.
        recipe: the recipe that all this came from, for the manifest.
    """
    check_levels(delta, confidence)
    part = Shard.parse(shard)
    data = _as_data(data, test)
    game = divide(data, pool, seed)
    eligible(predictor, m=len(game.pool), calibration=runs.calibration)
    every_method, stages = prepare(task, data, game, methods, controls=controls, compute=compute)

    request = Manifest(
        identity=identify(task, data, game),
        methods={
            name: identify_method(method, task, data, game) for name, method in every_method.items()
        },
        runs=runs,
        delta=delta,
        confidence=confidence,
        predictor=predictor,
        recipe=None if recipe is None else dict(recipe),
        versions=[library_versions()],
    )
    own = hosts.own_shard(part)
    with Folder.writing(Path(out), request, game.parts(), own) as folder:
        hosts.check_shared(folder, part)
        shared, shown = share(data, game), Progress(shown=progress)
        Runner(folder, game, shared, stages, compute, shown, own).complete(own.of(runs.all()))
        hosts.wait_for_all("end")
        report = analyse(folder)
        if all(name in report for name in every_method):
            folder.write_report(report.to_dict())
    hosts.wait_for_all("exit")  # JAX takes a host that leaves long before the others for failed.
    return report


def _as_data(data: Data | tuple[Any, Any], test: tuple[Any, Any] | None) -> Data:
    if not isinstance(data, Data):
        return from_arrays(data, test)
    if test is not None:
        raise InputError(
            "test is given and the data is already a Data; "
            "give the data as a pair (x, y), or give the test set to from_arrays"
        )
    return data
