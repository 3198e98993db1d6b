"""What must stay the same for an audit to resume.

Code is identified by what it computes: the digest of its trace. That notices a changed closure,
global or helper, which its source text would not, and overlooks comments and renamings.
"""

import json

from jaxaudit.data import Data
from jaxaudit.errors import InputError
from jaxaudit.game import Game
from jaxaudit.stages import trace_methods
from jaxaudit.store import files
from jaxaudit.store.manifest import Identity, Settings, Sizes
from jaxaudit.task import Task
from jaxaudit.unlearning import CONTROLS, Method


def identify(task: Task, data: Data, game: Game) -> Identity:
    settings = {
        "epochs": task.epochs,
        "batch_size": task.batch_size,
        "weight_decay": task.weight_decay,
        "precision": task.precision,
    }
    code = task.settings
    if code is None:
        code = _computation(CONTROLS["none"], task, data, game)
    batches, batch_size = game.pool.shape
    return Identity(
        seed=game.seed,
        data=data.fingerprint(),
        pool=Sizes(
            batches=batches, batch_size=batch_size, retain=len(game.retain), test=len(game.test)
        ),
        split=game.fingerprint(),
        task=_as_stored({**code, **settings}),
    )


def identify_method(method: Method, task: Task, data: Data, game: Game) -> Settings:
    if method.settings is None:
        return _computation(method, task, data, game)
    return _as_stored(dict(method.settings))


def _computation(method: Method, task: Task, data: Data, game: Game) -> Settings:
    (stages,) = trace_methods(task, {"": method}, data, game).values()
    return {"computation": files.fingerprint([stage.digest for stage in stages])}


def _as_stored(settings: dict[str, object]) -> Settings:
    """What `settings` will be once read back, where a tuple is a list."""
    try:
        return json.loads(json.dumps(settings, allow_nan=False, default=lambda a: a.tolist()))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"the settings {settings} cannot be stored; use finite numbers, text, lists and dicts"
        ) from error
