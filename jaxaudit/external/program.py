"""`audit_program`: drives a plain function through a challenge, run by run, and resumes."""

import functools
import os
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxaudit.analysis.config import AuditConfig, OwnAttack
from jaxaudit.driver import Experiment, Workspace, execute
from jaxaudit.errors import InputError, first_line
from jaxaudit.external.challenge import Assignment, assign, set_up
from jaxaudit.external.resuming import Programs
from jaxaudit.external.scores import UTILITY, as_evidence, design_settings
from jaxaudit.game.claims import Claim
from jaxaudit.game.designs import UNIFORM
from jaxaudit.game.names import with_controls
from jaxaudit.game.runs import Run, Runs
from jaxaudit.game.split import Pool
from jaxaudit.report import Report
from jaxaudit.storage.places import locate
from jaxaudit.store import Evidence, Manifest
from jaxaudit.store.manifest import Identity, Sizes, library_versions

Program = Callable[[Assignment], Any]


def audit_program(
    methods: Mapping[str, Program],
    *,
    examples: int,
    out: str | os.PathLike[str],
    pool: Pool = Pool(),
    runs: Runs = Runs(),
    seed: int = 0,
    delta: float = 0.0,
    confidence: float = 0.95,
    claim: Claim | float | None = None,
    stop_early: bool = True,
    attack: str | OwnAttack = "auto",
    secrets: str = UNIFORM,
    same_code: bool = False,
    progress: bool = True,
) -> Report:
    """Audits functions in any framework, and stores each run as soon as it returns.

    Args:
        methods: by name, a function of an `Assignment`. It trains, unlearns, and returns the
            scores of `run.score`, or those and a test utility. Name controls "none" and "retrain".
        examples: rows in your data set.
        secrets: as for `write_challenge`.
        same_code: go on although a function or a file that it reads has changed, because none of
            its results can have.

    The other arguments are those of `audit`.

    Returns:
        The report, which is also saved in `out`.

    Example:
        >>> import tempfile, numpy as np, jaxaudit as ja
        >>> def forgets_nothing(run):
        ...     return np.isin(run.score, run.train)
        >>> report = ja.audit_program(
        ...     {"mine": forgets_nothing}, examples=80, runs=ja.Runs(16, 8),
        ...     out=tempfile.mkdtemp(), progress=False,
        ... )
        >>> report["mine"].epsilon > 5
        True
    """
    config = AuditConfig(delta, confidence, attack, claim, stop_early)
    methods = with_controls(methods, {}, wanted=False)
    game, out = set_up(examples, pool, runs, seed, secrets), locate(out)
    (m, batch_size), split = game.pool.shape, game.fingerprint()
    config.check(methods, m=m, calibration=runs.calibration)
    sizes = Sizes(batches=m, batch_size=batch_size, retain=len(game.retain), test=len(game.test))
    drawn = design_settings(secrets)
    identity = Identity(seed=int(seed), data="", pool=sizes, split=split, task=drawn)
    assigned = functools.partial(assign, game, runs, secrets=secrets)
    programs = Programs(methods, out)
    request = Manifest(
        protocol="program",
        identity=identity,
        methods=programs.entries(
            identity, functools.partial(_replay, programs, assigned), same_code
        ),
        runs=runs,
        pool=pool.name,
        utility=UTILITY,
        versions=[library_versions()],
    )

    def produce(workspace: Workspace) -> Generator[tuple[str, Evidence], None, None]:
        left = sorted(set().union(*workspace.missing.values()))
        workspace.progress.say(
            f"{len(left):,} of {max(len(left), runs.total):,} runs are still to be made"
        )
        workspace.progress.start(len(left))
        with programs.recording(workspace.folder):
            for run, (signs, assignment) in zip(left, assigned(left), strict=True):
                for name in [name for name in methods if run in workspace.missing[name]]:
                    began = time.perf_counter()
                    scores, utility = _checked(
                        name, programs.call(name, assignment), m * batch_size
                    )
                    seconds = time.perf_counter() - began
                    yield name, as_evidence([run], scores[None], signs[None], utility, seconds)
                    workspace.flush()  # The user's next run may well crash the process.
                workspace.progress.advance(1)

    def signs_of(some: Sequence[Run]) -> np.ndarray:
        return np.array([signs for signs, _ in assigned(some)])

    experiment = Experiment(request, game.parts(), produce, signs_of, config)
    return execute(experiment, out, progress=progress)


def _replay(programs: Programs, assigned: Callable[..., Any], name: str, run: Run) -> np.ndarray:
    ((_, assignment),) = assigned([run])
    return _checked(name, programs.call(name, assignment, record=False), len(assignment.score))[0]


def _checked(name: str, result: Any, count: int) -> tuple[np.ndarray, float | None]:
    is_pair = isinstance(result, tuple) and len(result) == 2
    wanted = f"return a score for each of the {count:,} rows in run.score, or (scores, utility)"
    try:
        scores = np.asarray(result[0] if is_pair else result, np.float64).ravel()
        utility = float(result[1]) if is_pair else None
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"method {name!r} returned no numbers ({first_line(error)}); {wanted}"
        ) from error
    if result is None or len(scores) != count:
        found = "nothing" if result is None else f"{len(scores):,} scores"
        raise InputError(f"method {name!r} returned {found}; {wanted}")
    return scores, utility
